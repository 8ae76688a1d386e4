# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environments.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: Environment
    listKind: EnvironmentList
    plural: environments
    singular: environment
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
        - {name: Image, type: string, jsonPath: .spec.runtime.image}
        - {name: Pool, type: integer, jsonPath: .spec.poolsize}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
