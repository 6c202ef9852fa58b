# An agent on EKS. A test renders this file; it has not been run on EKS.
# Give it beside the values that `spokegate join` prints.

# So that the cluster stays reachable while a node is replaced. The pods spread over zones.
replicas: 2
# An ECR pull-through cache, for nodes with no route to a public registry.
global:
  imageRegistry: 111122223333.dkr.ecr.eu-west-1.amazonaws.com/github
logging: {format: json}
