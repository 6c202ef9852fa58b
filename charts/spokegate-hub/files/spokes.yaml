# Generated from sidecar/api/src/spoke.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: spokes.spokegate.io
spec:
  group: spokegate.io
  names:
    kind: Spoke
    plural: spokes
    singular: spoke
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.transport
      name: Transport
      type: string
    - jsonPath: .status.agentVersion
      name: Agent
      type: string
    - jsonPath: .status.certificateExpiry
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="CACurrent")].reason
      name: CA
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A managed cluster. Its name is the first segment of the gateway's URLs.
        properties:
          spec:
            default: {}
            description: How the hub reaches a managed cluster, and which tokens it passes through.
            properties:
              agentIssuer:
                description: >-
                  The cluster's ServiceAccount issuer. Its agent then joins by a token, with no
                  bundle and with any key.
                nullable: true
                properties:
                  certificateAuthority:
                    description: PEM that verifies the server at url, in place of the system's roots.
                    maxLength: 65536
                    nullable: true
                    type: string
                  jwks:
                    description: Its keys as JSON, as the cluster serves them at /openid/v1/jwks.
                    maxLength: 65536
                    nullable: true
                    type: string
                  serviceAccount:
                    default: spokegate-agent/spokegate-agent
                    description: The agent's ServiceAccount, as namespace/name.
                    maxLength: 317
                    pattern: ^[a-z0-9-]+/[a-z0-9.-]+$
                    type: string
                  url:
                    description: >-
                      The iss of its tokens. Without jwks, the hub finds its keys there by OIDC
                      discovery.
                    maxLength: 2048
                    nullable: true
                    type: string
                type: object
              agentPublicKey:
                description: The PEM public key of the agent, which then joins with no bundle.
                maxLength: 4096
                nullable: true
                type: string
              compression:
                default: auto
                description: 'Compresses listed reads between agent and hub: auto does on a slow link. In YAML, quote on and off.'
                enum:
                - auto
                - "on"
                - "off"
                type: string
              direct:
                description: Where the direct transport dials.
                nullable: true
                properties:
                  address:
                    description: The host:port of the agent's Envoy.
                    type: string
                required:
                - address
                type: object
              extraIdentifiers:
                description: "More agent identifiers, as a URL query: host=db.internal&cidr=10.1.0.0/16."
                maxLength: 65536
                nullable: true
                type: string
              konnectivity:
                description: >-
                  The apiserver-network-proxy server that the konnectivity transport dials
                  through.
                nullable: true
                properties:
                  address:
                    description: The host:port on which the server accepts clients.
                    type: string
                  mode:
                    default: grpc
                    enum:
                    - grpc
                    - httpConnect
                    type: string
                  secretName:
                    description: "A Secret of the hub namespace: ca.crt verifies the server, and tls.crt and tls.key are the client certificate."
                    type: string
                  serverName:
                    description: The name in its certificate, if that is not the host of the address.
                    nullable: true
                    type: string
                required:
                - address
                - secretName
                type: object
              passThrough:
                default: serviceAccounts
                description: Narrows which of the cluster's own tokens its agent accepts.
                enum:
                - serviceAccounts
                - all
                - none
                type: string
              recording:
                description: >-
                  Whether exec and attach are recorded. The stricter of this and the hub's
                  recording.mode holds.
                enum:
                - "off"
                - bestEffort
                - required
                type: string
              suspended:
                default: false
                description: Blocks all access to the cluster while true.
                type: boolean
              transport:
                default: builtin
                description: >-
                  With builtin the agent dials the hub; with direct the hub dials the agent; with
                  konnectivity it dials a proxy.
                enum:
                - builtin
                - direct
                - konnectivity
                type: string
            type: object
            x-kubernetes-validations:
            - message: the direct transport needs spec.direct.address
              rule: "!has(self.transport) || self.transport != 'direct' || has(self.direct)"
            - message: the konnectivity transport needs spec.konnectivity.address
              rule: "!has(self.transport) || self.transport != 'konnectivity' || has(self.konnectivity)"
            - message: >-
                agentPublicKey holds a private key; `openssl pkey -pubout` prints its public
                half
              rule: "!has(self.agentPublicKey) || !self.agentPublicKey.contains('PRIVATE KEY')"
            - message: agentIssuer and agentPublicKey exclude each other; remove one
              rule: "!has(self.agentIssuer) || !has(self.agentPublicKey) || self.agentPublicKey == ''"
            - message: agentIssuer needs url or jwks
              rule: "!has(self.agentIssuer) || has(self.agentIssuer.url) || has(self.agentIssuer.jwks)"
          status:
            description: The observed state. The hub rebuilds it if it is lost.
            nullable: true
            properties:
              agentCapabilities:
                default: []
                description: What the agent reports that it enforces or supports.
                items:
                  type: string
                type: array
              agentIdentifiers:
                description: The effective agent identifiers, as a URL query.
                nullable: true
                type: string
              agentVersion:
                nullable: true
                type: string
              certificateExpiry:
                description: When the agent's certificate expires.
                format: date-time
                nullable: true
                type: string
              certificateIssuer:
                description: The id of the fleet CA that signed it.
                nullable: true
                type: string
              clockSkewSeconds:
                description: >-
                  How far the agent's clock is ahead of the hub's, if they differ by a minute or
                  more.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubernetesVersion:
                description: The version of the cluster's API server, as its agent last reported it.
                nullable: true
                type: string
              trustedCAs:
                default: []
                description: The ids of the fleet CAs that the agent trusts.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Spoke
        type: object
        x-kubernetes-validations:
        - message: a cluster name is 1 to 63 lower-case letters, digits and hyphens
          rule: self.metadata.name.matches('^[a-z0-9-]{1,63}$')
        - message: this name is a path of the Kubernetes API, so it cannot name a cluster
          rule: "!(self.metadata.name in [\"api\", \"apis\", \"healthz\", \"livez\", \"logs\", \"metrics\", \"openapi\", \"openid\", \"readyz\", \"version\"])"
    served: true
    storage: true
    subresources:
      status: {}
