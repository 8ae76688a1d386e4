{{/* Templates that take a list are called with (list $ COMPONENT). */}}

{{/* None of these is a label that Fission's Services or its CLI select by. */}}
{{- define "tapline.selector" -}}
app.kubernetes.io/name: tapline
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tapline.labels" -}}
{{- $ := first . -}}
{{ include "tapline.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "tapline.metadata" -}}
{{- $ := first . -}}
name: {{ $.Release.Name }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "tapline.labels" . | nindent 2 }}
{{- end }}

{{- define "tapline.instance" -}}
{{ .Values.instance | default .Release.Name }}
{{- end }}

{{- define "tapline.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves a value unset if the installed chart did not have it. */}}
{{- define "tapline.internalPort" -}}
{{ .Values.router.internal.port | default 8889 }}
{{- end }}

{{/* The Secret with the certificate of the router's public port, or nothing if that port has no TLS. */}}
{{- define "tapline.publicTlsSecret" -}}
{{- if (.Values.router.tls).enabled -}}
{{ .Values.router.tls.secretName | default (print .Release.Name "-public-tls") }}
{{- end }}
{{- end }}

{{- define "tapline.publicPort" -}}
{{- if (.Values.router.tls).enabled -}}
{{ .Values.router.tls.port | default 443 }}
{{- else -}}
{{ .Values.router.service.port }}
{{- end }}
{{- end }}

{{/*
Where functions can call the router, or nothing if no such place is known. The internal port is not for them, and a
certificate for the public port has other names than the Service's.
*/}}
{{- define "tapline.routerUrl" -}}
{{- $policy := .Values.networkPolicy }}
{{- $isClosed := and $policy.enabled $policy.routerFrom (not $policy.routerFromFunctions) }}
{{- if .Values.pods.routerUrl }}
{{- ternary "" .Values.pods.routerUrl (eq .Values.pods.routerUrl "none") }}
{{- else if not (or $isClosed (include "tapline.publicTlsSecret" .)) -}}
http://{{ .Release.Name }}-router.{{ .Release.Namespace }}:{{ .Values.router.service.port }}
{{- end }}
{{- end }}

{{/* The flags for router.limits, as a YAML list. Helm would print a large number with an exponent, hence int64. */}}
{{- define "tapline.limitFlags" -}}
{{- $limits := .Values.router.limits | default dict }}
{{- range $field, $flag := dict "rate" "rate" "inFlight" "in-flight" }}
{{- with dig "caller" $field "" $limits }}
- --caller-{{ $flag }}={{ ternary . (int64 .) (eq $field "rate") }}
{{- end }}
{{- $items := list }}
{{- with dig "namespace" $field "" $limits }}
{{- $items = append $items (ternary . (int64 .) (eq $field "rate")) }}
{{- end }}
{{- range $name, $own := $limits.namespaces }}
{{- with get $own $field }}
{{- $items = append $items (printf "%s=%v" $name (ternary . (int64 .) (eq $field "rate"))) }}
{{- end }}
{{- end }}
{{- with $items }}
- --namespace-{{ $flag }}={{ join "," . }}
{{- end }}
{{- end }}
{{- end }}

{{/* {cpu: 10m, memory: 16Mi} as cpu=10m,memory=16Mi. */}}
{{- define "tapline.quantities" -}}
{{- $pairs := list }}
{{- range $name, $amount := . }}
{{- $pairs = append $pairs (printf "%s=%v" $name $amount) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

{{/* The claim that holds the SQLite store, or nothing if there is no such store. */}}
{{- define "tapline.storeClaim" -}}
{{- if ((.Values.store).sqlite).enabled -}}
{{ .Values.store.sqlite.existingClaim | default (print .Release.Name "-store") }}
{{- end }}
{{- end }}

{{/* The Secret with the URL of the PostgreSQL store, or nothing if there is no such store. */}}
{{- define "tapline.storeSecret" -}}
{{ ((.Values.store).postgres).secretName | default "" }}
{{- end }}

{{/* dynamic or cluster, or nothing in static mode. */}}
{{- define "tapline.tenancy" -}}
{{- $mode := (.Values.tenancy).mode | default "static" }}
{{- ternary "" $mode (eq $mode "static") }}
{{- end }}

{{/* Not empty if no namespace but those of namespaces.list can be served. */}}
{{- define "tapline.isConfined" -}}
{{- if and .Values.namespaces.list (not (include "tapline.tenancy" .)) }}true{{ end }}
{{- end }}

{{/* The namespaces known to hold function pods, as a JSON list. */}}
{{- define "tapline.podNamespaces" -}}
{{- $names := .Values.namespaces.list }}
{{- $moved := .Values.namespaces.functionNamespace }}
{{- if and $moved (or (not (include "tapline.isConfined" .)) (has "default" $names)) }}
{{- $names = append (without $names "default") $moved }}
{{- end }}
{{- $names | uniq | toJson }}
{{- end }}

{{- define "tapline.podMetadata" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
labels:
  {{- merge (include "tapline.labels" . | fromYaml) $own.podLabels | toYaml | nindent 2 }}
  {{- if and $.Values.takeOver.enabled (eq (last .) "router") }}
  application: fission-router
  {{- end }}
annotations:
  {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics" }}
  {{- merge (dict) $own.podAnnotations $scrape | toYaml | nindent 2 }}
{{- end }}

{{- define "tapline.podSettings" -}}
{{- $ := first . -}}
serviceAccountName: {{ $.Release.Name }}-{{ last . }}
# A Service's variables would start with TAPLINE_, like those of the flags.
enableServiceLinks: false
{{- $context := $.Values.podSecurityContext }}
{{- /* A new volume belongs to root. OpenShift assigns a group by itself, and refuses any other. */}}
{{- $assignsGroup := $.Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- if and (eq (last .) "executor") (include "tapline.storeClaim" $) (not $assignsGroup) }}
{{- $context = merge (dict) ($context | default dict) (dict "fsGroup" 10001) }}
{{- end }}
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (get $.Values (last .)) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tapline.spread" -}}
topologySpreadConstraints:
  {{- with (get (first .).Values (last .)).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "tapline.selector" . | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "tapline.disruptionBudget" }}
{{- $budget := (get (first .).Values (last .)).disruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tapline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tapline.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{- define "tapline.container" -}}
{{- $ := first . -}}
name: {{ last . }}
image: {{ include "tapline.image" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
command: [tapline]
securityContext:
  {{- toYaml $.Values.securityContext | nindent 2 }}
resources:
  {{- toYaml (get $.Values (last .)).resources | nindent 2 }}
{{- end }}

{{- define "tapline.tlsVolume" -}}
{{- $ := first . -}}
name: tls
secret:
  {{- if eq $.Values.tls.source "secrets" }}
  {{- $missing := printf "tls.source is secrets, so tls.secrets.%s must name a Secret" (last .) }}
  secretName: {{ get $.Values.tls.secrets (last .) | required $missing | quote }}
  {{- else }}
  secretName: {{ $.Release.Name }}-{{ last . }}-tls
  {{- end }}
{{- end }}

{{- define "tapline.traceVariables" -}}
{{- with .Values.traces -}}
- {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
- {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote .ratio }}}
{{- if .endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .endpoint }}}
- {name: OTEL_EXPORTER_OTLP_INSECURE, value: {{ quote .insecure }}}
{{- with .protocol }}
- {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ quote . }}}
{{- end }}
{{- with .slowRequest }}
- {name: TAPLINE_SLOW_REQUEST, value: {{ quote . }}}
{{- end }}
{{- with .url }}
- {name: TAPLINE_TRACE_URL, value: {{ quote . }}}
{{- end }}
{{- if .headers.secretName }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef: {name: {{ quote .headers.secretName }}, key: {{ quote .headers.key }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
