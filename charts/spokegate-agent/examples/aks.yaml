# An agent on AKS. A test renders this file; it has not been run on AKS.
# Give it beside the values that `spokegate join` prints.

# On the system node pool, which is never scaled to zero.
replicas: 2
nodeSelector: {kubernetes.azure.com/mode: system, kubernetes.io/os: linux}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
logging: {format: json}
