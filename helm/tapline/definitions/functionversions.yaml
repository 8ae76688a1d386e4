# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionversions.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: FunctionVersion
    listKind: FunctionVersionList
    plural: functionversions
    singular: functionversion
    shortNames: [fnver]
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
      additionalPrinterColumns:
        - {name: Function, type: string, jsonPath: .spec.functionName}
        - {name: Digest, type: string, jsonPath: .spec.packageDigest}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
