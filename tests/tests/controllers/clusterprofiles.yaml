# The fields of a ClusterProfile that we use. Its lists merge by the keys that the real CRD has.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterprofiles.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ClusterProfile, plural: clusterprofiles}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [clusterManager]
              properties:
                displayName: {type: string}
                clusterManager:
                  type: object
                  required: [name]
                  properties: {name: {type: string}}
                  x-kubernetes-validations: [{rule: self == oldSelf}]
            status:
              type: object
              properties:
                version:
                  type: object
                  properties: {kubernetes: {type: string}}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, pattern: "^[A-Za-z]+$"}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
                accessProviders:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      cluster:
                        type: object
                        required: [server]
                        properties:
                          server: {type: string}
                          proxy-url: {type: string}
                          certificate-authority-data: {type: string, format: byte}
                          extensions:
                            type: array
                            items:
                              type: object
                              required: [name, extension]
                              properties:
                                name: {type: string}
                                extension: {type: object, x-kubernetes-preserve-unknown-fields: true}
