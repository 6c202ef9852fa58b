# Generated from sidecar/api/src/access/request.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accessrequests.spokegate.io
spec:
  group: spokegate.io
  names:
    kind: AccessRequest
    plural: accessrequests
    singular: accessrequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.requester.user
      name: Requester
      type: string
    - jsonPath: .spec.policy
      name: Policy
      type: string
    - jsonPath: .spec.duration
      name: Duration
      type: string
    - jsonPath: .status.until
      name: Until
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A request for temporary access. Only one that the gateway has made can be
          approved.
        properties:
          spec:
            properties:
              clusters:
                description: If empty, all that the policy selects when the request is made.
                items:
                  maxLength: 63
                  type: string
                maxItems: 100
                type: array
              duration:
                description: Such as 1h. It runs from the approval.
                maxLength: 32
                pattern: ^([0-9]+[dhms])+$
                type: string
              policy:
                description: The name of an AccessPolicy.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9.-]+$
                type: string
              reason:
                description: Why the requester needs the access.
                maxLength: 500
                minLength: 1
                type: string
            required:
            - duration
            - policy
            - reason
            type: object
            x-kubernetes-validations:
            - message: the spec cannot change; make a new request
              rule: self == oldSelf
          status:
            description: Only the gateway writes it.
            nullable: true
            properties:
              approvals:
                description: At most one for each approver.
                items:
                  description: A caller whom the gateway has authenticated.
                  properties:
                    authority:
                      description: The issuer or the CA that vouched for the name.
                      type: string
                    groups:
                      description: Of an approver, the groups that the policy lists as approvers.
                      items:
                        type: string
                      type: array
                    time:
                      description: When the gateway recorded the act.
                      format: date-time
                      type: string
                    uid:
                      description: Empty if the credential has none.
                      type: string
                    user:
                      description: The name on the hub.
                      type: string
                  required:
                  - authority
                  - time
                  - user
                  type: object
                type: array
              binding:
                description: A digest of the policy's UID and role.
                nullable: true
                type: string
              clusters:
                description: >-
                  Those that were asked for. The approval drops any that the policy no longer
                  selects, and none is ever added.
                items:
                  maxLength: 63
                  type: string
                maxItems: 10000
                type: array
              endedBy:
                description: A caller whom the gateway has authenticated.
                nullable: true
                properties:
                  authority:
                    description: The issuer or the CA that vouched for the name.
                    type: string
                  groups:
                    description: Of an approver, the groups that the policy lists as approvers.
                    items:
                      type: string
                    type: array
                  time:
                    description: When the gateway recorded the act.
                    format: date-time
                    type: string
                  uid:
                    description: Empty if the credential has none.
                    type: string
                  user:
                    description: The name on the hub.
                    type: string
                required:
                - authority
                - time
                - user
                type: object
              message:
                description: Why it has ended.
                maxLength: 500
                type: string
              objectDigest:
                description: >-
                  Of the UID, generation and spec that this status was written for. On any other
                  object it means nothing.
                type: string
              policyGeneration:
                description: The policy's role is known to have stayed the same up to this generation.
                format: int64
                type: integer
              policyUID:
                description: The request ends if its policy has another.
                type: string
              requester:
                description: A caller whom the gateway has authenticated.
                properties:
                  authority:
                    description: The issuer or the CA that vouched for the name.
                    type: string
                  groups:
                    description: Of an approver, the groups that the policy lists as approvers.
                    items:
                      type: string
                    type: array
                  time:
                    description: When the gateway recorded the act.
                    format: date-time
                    type: string
                  uid:
                    description: Empty if the credential has none.
                    type: string
                  user:
                    description: The name on the hub.
                    type: string
                required:
                - authority
                - time
                - user
                type: object
              requiredApprovals:
                default: 0
                description: The most that the policy has asked for since the request was made.
                format: uint8
                maximum: 255.0
                minimum: 0.0
                type: integer
              role:
                description: That role, in words.
                nullable: true
                type: string
              state:
                description: Denied, Revoked and Expired are final.
                enum:
                - Pending
                - Approved
                - Denied
                - Revoked
                - Expired
                type: string
              until:
                description: When a pending request expires, an approved one ends, or any other has ended.
                format: date-time
                type: string
            required:
            - objectDigest
            - policyGeneration
            - policyUID
            - requester
            - state
            - until
            type: object
            x-kubernetes-validations:
            - message: a request cannot return to an earlier state
              rule: >-
                self.state == oldSelf.state || oldSelf.state == 'Pending' || oldSelf.state ==
                'Approved' && self.state != 'Pending'
        required:
        - spec
        title: AccessRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
