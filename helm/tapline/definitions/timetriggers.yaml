# Installed only where the cluster has no such definition. Tapline checks the fields when it reads them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: timetriggers.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: TimeTrigger
    listKind: TimeTriggerList
    plural: timetriggers
    singular: timetrigger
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
        - {name: Cron, type: string, jsonPath: .spec.cron}
        - {name: Function, type: string, jsonPath: .spec.functionref.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
