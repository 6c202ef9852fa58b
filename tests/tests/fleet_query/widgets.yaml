apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, singular: widget, kind: Widget, shortNames: [wi]}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: [{name: Cluster, type: string, jsonPath: .spec.owner}]
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                owner: {type: string, description: Who has the widget.}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: first, namespace: demo}
spec: {owner: ann}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: second, namespace: demo}
spec: {owner: ben}
