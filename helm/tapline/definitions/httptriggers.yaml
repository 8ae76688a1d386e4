# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httptriggers.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: HTTPTrigger
    listKind: HTTPTriggerList
    plural: httptriggers
    singular: httptrigger
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
      additionalPrinterColumns:
        - {name: Methods, type: string, jsonPath: .spec.methods}
        - {name: URL, type: string, jsonPath: .spec.relativeurl}
        - {name: Prefix, type: string, jsonPath: .spec.prefix}
        - {name: Function, type: string, jsonPath: .spec.functionref.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
