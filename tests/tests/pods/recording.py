"""Answers a shell's `read`, and passes its output on."""

import sys

from kubernetes import client, config
from kubernetes.stream import stream

config.load_kube_config()
shell = stream(
    client.CoreV1Api().connect_get_namespaced_pod_exec,
    "recorded",
    "default",
    container="main",
    command=["sh", "-c", 'read -r line; echo "got $line"'],
    stdin=True,
    stdout=True,
    stderr=True,
    _preload_content=False,
)
shell.write_stdin("Python\n")
shell.run_forever(90)
print(shell.read_stdout(), end="")
print(shell.read_stderr(), end="", file=sys.stderr)
sys.exit(shell.returncode)
