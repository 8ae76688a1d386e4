# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: Function
    listKind: FunctionList
    plural: functions
    singular: function
    shortNames: [fn]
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
        - {name: Environment, type: string, jsonPath: .spec.environment.name}
        - {name: Package, type: string, jsonPath: .spec.package.packageref.name}
        - {name: Executor, type: string, jsonPath: .spec.InvokeStrategy.ExecutionStrategy.ExecutorType}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
