"""Types a line into `cat`, and prints what comes back on each channel."""

import sys

from kubernetes import client
from kubernetes.stream import stream

server, authority, token = sys.argv[1:]
configuration = client.Configuration(host=server)
configuration.ssl_ca_cert = authority
api_client = client.ApiClient(configuration, "authorization", f"Bearer {token}")
shell = stream(
    client.CoreV1Api(api_client).connect_get_namespaced_pod_exec,
    "python",
    "demo",
    command=["cat"],
    stdin=True,
    stdout=True,
    stderr=True,
    _preload_content=False,
)
shell.write_stdin("from Python\n")
print(shell.readline_stdout(90))
print(shell.readline_stderr(90), file=sys.stderr)
shell.write_stdin("\x04")
shell.run_forever(90)
sys.exit(shell.returncode)
