# A hub on EKS. A test renders this file; it has not been run on EKS.
# Replace the names under example.com and the cloud's ids.

# Two Network Load Balancers, by the AWS Load Balancer Controller. With targets by IP they hide the client's address,
# which the PROXY protocol restores.
userServer:
  url: https://gateway.example.com
  proxyProtocol: true
  service:
    type: LoadBalancer
    port: 443
    loadBalancerClass: service.k8s.aws/nlb
    annotations: &nlb
      service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
      service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
      service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
proxyServer:
  entrypointAddress: tunnels.example.com
  port: 443
  proxyProtocol: true
  service:
    type: LoadBalancer
    loadBalancerClass: service.k8s.aws/nlb
    annotations: *nlb

# The role's trust policy names system:serviceaccount:spokegate:spokegate-hub. Only the fleet API gets its token, so do
# not annotate the ServiceAccount: that would give it to every container.
audit:
  store: s3://example-audit/spokegate
  s3:
    region: eu-west-1
    roleARN: arn:aws:iam::111122223333:role/spokegate-audit
  # It needs the EBS CSI driver, and a StorageClass of this name.
  spool: {storageClassName: gp3}

logging: {format: json}
