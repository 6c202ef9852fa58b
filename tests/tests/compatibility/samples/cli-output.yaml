# The shape of what each command line prints with `-o json`. Only names and types are compared.
join newcomer: {clusterName: newcomer, joinBundle: text}
status -l cluster.open-cluster-management.io/clusterset=prod:
  clusters:
    - name: loopback
      ready: true
      state: Ready
      since: "2027-01-01T00:00:00Z"
      transport: builtin
      agentVersion: 0.1.0
      certificateExpiry: "2028-01-01T00:00:00Z"
      clusterSet: prod
      problems: []
rotate-ca --status: {stage: stable, signer: id, deadline: null, awaited: [], behind: [], mustJoinAgain: []}
doctor loopback:
  passed: [{hop: gateway, detail: text}]
  identity: {username: admin, groups: [system:authenticated]}
  warnings: []
  problem: null
doctor unknown:
  problem: {cause: ClusterUnknown, message: text, fix: text}
kubeconfig loopback --merge=$FILE: {file: path, contexts: [loopback]}
kubeconfig loopback:
  current-context: loopback
  clusters: [{name: text, cluster: {server: url, certificate-authority-data: base64}}]
  users: [{name: text, user: {token: text}}]
  contexts: [{name: loopback, context: {cluster: text, user: text}}]
