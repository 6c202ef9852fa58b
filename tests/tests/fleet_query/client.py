"""Pages through a list, gets one object, and watches from the list's resourceVersion."""

from kubernetes import client, config, watch

config.load_kube_config()
api = client.CoreV1Api()

pages = [api.list_namespaced_config_map("python", limit=3)]
while token := pages[-1].metadata._continue:
    pages.append(api.list_namespaced_config_map("python", limit=3, _continue=token))
print("list", *(item.metadata.name for page in pages for item in page.items))
print("get", api.read_namespaced_config_map("a@cluster2", "python").data["word"])

version = pages[-1].metadata.resource_version
event = next(watch.Watch().stream(api.list_namespaced_config_map, "python", resource_version=version))
print("watch", event["type"], event["object"].metadata.name)
