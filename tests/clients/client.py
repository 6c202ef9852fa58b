"""Lists, watches and execs with the official client, and prints one line for each step."""

from kubernetes import client, config, stream, watch

config.load_kube_config(context="cluster1")
api = client.CoreV1Api()

print("user", client.AuthenticationV1Api().create_self_subject_review({}).status.user_info.username)

selector = "metadata.name=from-python"
version = api.list_namespaced_config_map("demo", field_selector=selector).metadata.resource_version
api.create_namespaced_config_map("demo", {"metadata": {"name": "from-python"}})
for event in watch.Watch().stream(
    api.list_namespaced_config_map, "demo", field_selector=selector, resource_version=version
):
    print("watch", event["type"])
    if event["type"] == "DELETED":
        break
    api.delete_namespaced_config_map("from-python", "demo")

print("exec", stream.stream(api.connect_get_namespaced_pod_exec, "shell", "demo", command=["greet"], stdout=True))
