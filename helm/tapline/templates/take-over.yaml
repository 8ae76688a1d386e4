{{- if .Values.takeOver.enabled }}
{{- if ne .Release.Namespace .Values.fissionNamespace }}
{{- fail "takeOver.enabled needs the release to be in fissionNamespace: a Service selects pods of its own namespace only" }}
{{- end }}
{{- range $name, $url := pick .Values.router "fallback" "internalFallback" }}
{{- if regexMatch "^(https?://)?router(-internal)?([.:/]|$)" (toString $url) }}
{{- fail (printf "router.%s would lead back to Tapline after the take-over; use the Service %s-fallback" $name $.Release.Name) }}
{{- end }}
{{- end }}
# Fission's routers, before and after its own Services have been handed to Tapline.
apiVersion: v1
kind: Service
metadata:
  {{- include "tapline.metadata" (list $ "fallback") | nindent 2 }}
spec:
  selector: {svc: router}
  ports:
    - {name: http, port: 80, targetPort: {{ .Values.takeOver.routerPort | default 8888 }}}
    - {name: internal, port: {{ include "tapline.internalPort" . }}, targetPort: {{ include "tapline.internalPort" . }}}
{{- end }}
