# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionaliases.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: FunctionAlias
    listKind: FunctionAliasList
    plural: functionaliases
    singular: functionalias
    shortNames: [fnalias]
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
        - {name: Function, type: string, jsonPath: .spec.functionName}
        - {name: Serves, type: string, jsonPath: '.status.conditions[?(@.type=="Serving")].message'}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
