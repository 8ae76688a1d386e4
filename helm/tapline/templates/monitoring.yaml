{{- define "tapline.monitoringMetadata" -}}
{{- $metadata := include "tapline.metadata" (initial .) | fromYaml }}
{{- merge $metadata (dict "labels" (last .).labels) | toYaml }}
{{- end }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
---
# Apart from the router's Service, which may face the internet.
apiVersion: v1
kind: Service
metadata:
  {{- include "tapline.metadata" (list $ "router-metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tapline.selector" (list $ "router") | nindent 4 }}
  ports:
    - {name: metrics, port: 8080}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tapline.monitoringMetadata" (list $ "metrics" .serviceMonitor) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tapline
      app.kubernetes.io/instance: {{ quote $.Release.Name }}
  endpoints:
    - port: metrics
      interval: {{ .serviceMonitor.interval }}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tapline.monitoringMetadata" (list $ "alerts" .alerts) | nindent 2 }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tapline.monitoringMetadata" (list $ "dashboard" .dashboard) | nindent 2 }}
data:
  tapline.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
