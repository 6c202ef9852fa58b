# An agent on OpenShift. A test renders this file; it has not been run on OpenShift.
# Give it beside the values that `spokegate join` prints.

# The pods take the user id that restricted-v2 assigns.
replicas: 2
# The cluster-wide proxy is not given to workloads: copy it from `oc get proxy cluster`, or remove this.
proxy:
  httpsProxy: http://proxy.example.com:3128
  noProxy: .cluster.local,.svc
podMonitor: {enabled: true}
