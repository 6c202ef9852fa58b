# Generated from sidecar/api/src/access/crd.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: locks.spokegate.io
spec:
  group: spokegate.io
  names:
    kind: Lock
    plural: locks
    singular: lock
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.users
      name: Users
      type: string
    - jsonPath: .spec.groups
      name: Groups
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .spec.message
      name: Message
      type: string
    - jsonPath: .spec.clusterSelector
      name: Clusters
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Refuses the requests of its users and groups, and ends their open streams.
        properties:
          spec:
            properties:
              clusterSelector:
                description: Without it, the lock holds on every cluster.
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
              groups:
                description: Every member of each is locked.
                items:
                  maxLength: 512
                  minLength: 1
                  type: string
                  x-kubernetes-validations:
                  - message: "no caller has a group that begins with spokegate:"
                    rule: "!self.startsWith('spokegate:')"
                maxItems: 256
                type: array
              message:
                description: What a locked caller is told.
                maxLength: 1024
                type: string
              until:
                description: Without it, the lock holds until it is deleted.
                format: date-time
                type: string
                x-kubernetes-validations:
                - message: leave it out for a lock with no end
                  rule: self < timestamp('9999-01-01T00:00:00Z')
              users:
                description: Exact names, as the hub authenticates them.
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
            - message: >-
                a field is unknown or has no value; the fields here are clusterSelector,
                groups, message, until, users
              rule: "size(dyn(self)) == (has(self.clusterSelector) ? 1 : 0) + (has(self.groups) ? 1 : 0) + (has(self.message) ? 1 : 0) + (has(self.until) ? 1 : 0) + (has(self.users) ? 1 : 0)"
        required:
        - spec
        title: Lock
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: >-
            a field is unknown or has no value; the fields here are apiVersion, kind,
            metadata, spec
          rule: "size(dyn(self)) == (has(self.apiVersion) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.metadata) ? 1 : 0) + (has(self.spec) ? 1 : 0)"
    served: true
    storage: true
