# Generated from sidecar/api/src/access/crd.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accesspolicies.spokegate.io
spec:
  group: spokegate.io
  names:
    kind: AccessPolicy
    plural: accesspolicies
    singular: accesspolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.role.clusterRole
      name: Role
      type: string
    - jsonPath: .spec.standing
      name: Standing
      type: boolean
    - jsonPath: .spec.request.approvals
      name: Approvals
      type: integer
    - jsonPath: .status.selected
      name: Selected
      type: integer
    - jsonPath: .status.inForce
      name: In Force
      type: integer
    - jsonPath: .spec.subjects.users
      name: Users
      priority: 1
      type: string
    - jsonPath: .spec.subjects.groups
      name: Groups
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Gives its subjects the group `spokegate:access:<name>` on its clusters.
        properties:
          spec:
            properties:
              allClusters:
                description: In place of clusterSelector.
                type: boolean
              clusterSelector:
                description: Selects Spokes by their labels.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      Each has a key, an operator (In, NotIn, Exists or DoesNotExist) and values, and
                      a Spoke must meet them all.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: >-
                          a managed cluster can write the labels under reported.spokegate.io/, so none
                          may be selected by
                        rule: "!self.key.startsWith('reported.spokegate.io/')"
                      - message: In and NotIn need values, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (size(self.?values.orValue([])) > 0)
                      - message: a field is unknown or has no value; the fields here are key, operator, values
                        rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                    maxItems: 32
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a Spoke must have. None may be under reported.spokegate.io/.
                    maxProperties: 32
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: a label has no value
                      rule: self.all(key, type(self[key]) == string)
                    - message: a label's key has at most 317 characters
                      rule: self.all(key, size(key) <= 317)
                    - message: >-
                        a managed cluster can write the labels under reported.spokegate.io/, so none
                        may be selected by
                      rule: self.all(key, !key.startsWith('reported.spokegate.io/'))
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: it needs matchLabels or matchExpressions
                  rule: >-
                    size(self.?matchLabels.orValue({})) + size(self.?matchExpressions.orValue([]))
                    > 0
                - message: >-
                    a field is unknown or has no value; the fields here are matchExpressions,
                    matchLabels
                  rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
              request:
                description: A subject has the access only while a request of theirs is approved.
                nullable: true
                properties:
                  approvals:
                    description: How many approvers must agree. With 0, a reason is enough.
                    format: uint8
                    maximum: 10.0
                    minimum: 0.0
                    type: integer
                  approvers:
                    default: {}
                    description: Exact names, as the hub authenticates them.
                    properties:
                      groups:
                        description: Group names.
                        items:
                          maxLength: 512
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: "no caller has a group that begins with spokegate:"
                            rule: "!self.startsWith('spokegate:')"
                        maxItems: 256
                        type: array
                      users:
                        description: User names.
                        items:
                          maxLength: 512
                          minLength: 1
                          type: string
                        maxItems: 256
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: a field is unknown or has no value; the fields here are groups, users
                      rule: "size(dyn(self)) == (has(self.groups) ? 1 : 0) + (has(self.users) ? 1 : 0)"
                  maxDuration:
                    description: The longest time that may be asked for, such as 4h.
                    maxLength: 28
                    pattern: ^([0-9]{1,6}[dhms]){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: it must be above zero
                      rule: self.matches('[1-9]')
                required:
                - approvals
                - maxDuration
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: >-
                    a field is unknown or has no value; the fields here are approvals, approvers,
                    maxDuration
                  rule: "size(dyn(self)) == (has(self.approvals) ? 1 : 0) + (has(self.approvers) ? 1 : 0) + (has(self.maxDuration) ? 1 : 0)"
              role:
                description: What each agent binds the group to, if its own values allow that.
                nullable: true
                properties:
                  clusterRole:
                    description: The name of a ClusterRole of the managed cluster.
                    maxLength: 253
                    minLength: 1
                    type: string
                  clusterWide:
                    description: In place of namespaces.
                    type: boolean
                  namespaces:
                    description: Each gets a RoleBinding.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    maxItems: 256
                    type: array
                required:
                - clusterRole
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: "it needs exactly one of namespaces and clusterWide: true"
                  rule: (size(self.?namespaces.orValue([])) > 0) != self.?clusterWide.orValue(false)
                - message: >-
                    a field is unknown or has no value; the fields here are clusterRole,
                    clusterWide, namespaces
                  rule: "size(dyn(self)) == (has(self.clusterRole) ? 1 : 0) + (has(self.clusterWide) ? 1 : 0) + (has(self.namespaces) ? 1 : 0)"
              standing:
                description: "In place of request: the subjects always have the access."
                type: boolean
              subjects:
                description: Exact names, as the hub authenticates them.
                properties:
                  groups:
                    description: Group names.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: "no caller has a group that begins with spokegate:"
                        rule: "!self.startsWith('spokegate:')"
                    maxItems: 256
                    type: array
                  users:
                    description: User names.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 256
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: it needs users or groups
                  rule: size(self.?users.orValue([])) + size(self.?groups.orValue([])) > 0
                - message: a field is unknown or has no value; the fields here are groups, users
                  rule: "size(dyn(self)) == (has(self.groups) ? 1 : 0) + (has(self.users) ? 1 : 0)"
            required:
            - subjects
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: "it needs exactly one of clusterSelector and allClusters: true"
              rule: (has(self.clusterSelector)) != self.?allClusters.orValue(false)
            - message: "it needs exactly one of request and standing: true"
              rule: (has(self.request)) != self.?standing.orValue(false)
            - message: >-
                a field is unknown or has no value; the fields here are allClusters,
                clusterSelector, request, role, standing, subjects
              rule: "size(dyn(self)) == (has(self.allClusters) ? 1 : 0) + (has(self.clusterSelector) ? 1 : 0) + (has(self.request) ? 1 : 0) + (has(self.role) ? 1 : 0) + (has(self.standing) ? 1 : 0) + (has(self.subjects) ? 1 : 0)"
          status:
            properties:
              conditions:
                default: []
                description: "`InForce` is true if the policy is valid, selects a cluster, and is in force on each one."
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
              inForce:
                default: 0
                description: On how many of them it is in force.
                format: uint32
                minimum: 0.0
                type: integer
              notInForce:
                description: The others, by cause.
                items:
                  description: The selected clusters on which a policy is not in force for one cause.
                  properties:
                    clusters:
                      default: []
                      description: The first of them by name.
                      items:
                        type: string
                      type: array
                    count:
                      default: 0
                      description: How many clusters.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    message:
                      default: ""
                      description: The details, for the first of the clusters.
                      type: string
                    reason:
                      default: ""
                      description: The cause in one word, such as `NotAllowed`.
                      type: string
                  type: object
                type: array
              selected:
                default: 0
                description: How many Spokes the policy selects.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: AccessPolicy
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: a policy's name is a DNS label
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
        - message: >-
            a field is unknown or has no value; the fields here are apiVersion, kind,
            metadata, spec, status
          rule: "size(dyn(self)) == (has(self.apiVersion) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.metadata) ? 1 : 0) + (has(self.spec) ? 1 : 0) + (has(self.status) ? 1 : 0)"
    served: true
    storage: true
    subresources:
      status: {}
