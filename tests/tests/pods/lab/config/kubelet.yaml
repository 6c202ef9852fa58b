apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Checks the kernel's settings, where it would otherwise write the host's.
protectKernelDefaults: true
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
# No registry could give an image back, and the host's free space is not the node's.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
