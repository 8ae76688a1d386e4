{{- if eq .Values.tls.source "helm" }}
{{- $roles := list "executor" "router" "admin" }}
{{- $data := dict }}
{{- range $role := $roles }}
{{- with (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $.Release.Name $role)).data }}
{{- $_ := set $data $role . }}
{{- end }}
{{- end }}
{{- /* The CA's key is kept nowhere, so one missing certificate means three new ones. */}}
{{- if ne (len $data) (len $roles) }}
{{- $days := int .Values.tls.helm.days }}
{{- $ca := genCA (printf "%s CA" .Release.Name) $days }}
{{- range $roles }}
{{- $name := print "tapline-" . }}
{{- $made := genSignedCert $name nil (list $name) $days $ca }}
{{- $_ := set $data . (dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) "ca.crt" (b64enc $ca.Cert)) }}
{{- end }}
{{- end }}
{{- range $roles }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "tapline.metadata" (list $ (print . "-tls")) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- get $data . | toYaml | nindent 2 }}
{{- end }}
{{- end }}
