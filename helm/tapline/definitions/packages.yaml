# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packages.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: Package
    listKind: PackageList
    plural: packages
    singular: package
    shortNames: [pkg]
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
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
      additionalPrinterColumns:
        - {name: Environment, type: string, jsonPath: .spec.environment.name}
        - {name: Build, type: string, jsonPath: .status.buildstatus}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
