{{- with (.Values.store).sqlite }}
{{- if and .enabled (not .existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tapline.metadata" (list $ "store") | nindent 2 }}
  annotations:
    # It may hold calls that were accepted and have not run.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .size | default "8Gi" | quote }}}
{{- end }}
{{- end }}
