apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managedproxyserviceresolvers.proxy.open-cluster-management.io
spec:
  group: proxy.open-cluster-management.io
  names:
    kind: ManagedProxyServiceResolver
    plural: managedproxyserviceresolvers
    singular: managedproxyserviceresolver
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.managedClusterSelector.managedClusterSet.name
      name: Set
      type: string
    - jsonPath: .spec.serviceSelector.serviceRef.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.serviceSelector.serviceRef.name
      name: Service
      type: string
    - jsonPath: .status.conditions[?(@.type=="ServiceResolverAvaliable")].status
      name: Available
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Exposes one Service on every cluster of a set.
        properties:
          spec:
            description: Exposes one Service on every cluster of a set.
            properties:
              managedClusterSelector:
                properties:
                  managedClusterSet:
                    nullable: true
                    properties:
                      name:
                        description: >-
                          The value of the Spokes' label cluster.open-cluster-management.io/clusterset,
                          or "global" for all.
                        type: string
                    required:
                    - name
                    type: object
                  type:
                    default: ManagedClusterSet
                    enum:
                    - ManagedClusterSet
                    type: string
                type: object
              serviceSelector:
                properties:
                  serviceRef:
                    description: The Service, in each managed cluster.
                    nullable: true
                    properties:
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                  type:
                    default: ServiceRef
                    enum:
                    - ServiceRef
                    type: string
                type: object
            required:
            - managedClusterSelector
            - serviceSelector
            type: object
          status:
            nullable: true
            properties:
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
            type: object
        required:
        - spec
        title: ManagedProxyServiceResolver
        type: object
    served: true
    storage: true
    subresources:
      status: {}
