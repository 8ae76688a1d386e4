{{- /* A peer in any namespace's policy. Takes (list $ COMPONENT). */}}
{{- define "tapline.peer" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ (first .).Release.Namespace | quote }}}
  podSelector:
    matchLabels:
      {{- include "tapline.selector" . | nindent 6 }}
{{- end }}

{{- define "tapline.fissionApi.peers" -}}
{{- with .Values.executor.fissionApi.from -}}
{{ toYaml . }}
{{- else -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.fissionNamespace }}}
  podSelector:
    matchLabels: {svc: router}
{{- end }}
{{- end }}

{{- /*
KEDA's connectors run in their trigger's namespace, and their one label is `app`, with the trigger's name.
Function and builder pods can be given that label too, but can't drop the labels that are excluded here.
*/}}
{{- define "tapline.connectors" -}}
{{- $names := .Values.networkPolicy.connectorNamespaces }}
{{- /* With a fallback, the triggers of namespaces that Tapline doesn't serve call it too. */}}
{{- if not (or $names .Values.router.internalFallback (include "tapline.tenancy" .)) }}
{{- $names = .Values.namespaces.list }}
{{- end -}}
- namespaceSelector:
    {{- if $names }}
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $names }}}
    {{- else }} {}
    {{- end }}
  podSelector:
    matchExpressions:
      - {key: app, operator: Exists}
      - {key: executorType, operator: DoesNotExist}
      - {key: owner, operator: NotIn, values: [buildermgr]}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $router := list $ "router" }}
{{- $executor := list $ "executor" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tapline.metadata" $router | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tapline.selector" $router | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8888}]
      {{- $peers := .routerFrom }}
      {{- if and $peers .routerFromFunctions }}
      {{- $labels := dict "tapline.io/instance" (include "tapline.instance" $) "tapline.io/home" $.Release.Namespace }}
      {{- $peers = append $peers (dict "namespaceSelector" (dict) "podSelector" (dict "matchLabels" $labels)) }}
      {{- end }}
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $.Values.router.internal.enabled }}
    - ports: [{port: {{ include "tapline.internalPort" $ }}}]
      {{- if .internalFrom }}
      from: {{ toJson .internalFrom }}
      {{- else if not $.Values.router.internal.signed }}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Values.fissionNamespace }}}
        {{- include "tapline.connectors" $ | nindent 8 }}
      {{- end }}
    {{- end }}
    - ports: [{port: 8080}]
      {{- with .metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tapline.metadata" $executor | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tapline.selector" $executor | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50051}]
      from:
        {{- include "tapline.peer" $router | nindent 8 }}
        {{- with .grpcFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports: [{port: 8080}]
      {{- with .metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $.Values.executor.fissionApi.enabled }}
    - ports: [{port: 8888}]
      from:
        {{- include "tapline.fissionApi.peers" $ | nindent 8 }}
    {{- end }}
{{- if .functionPods.enabled }}
{{- range concat (include "tapline.podNamespaces" $ | fromJsonArray) .functionPods.namespaces | uniq }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tapline.instance" $ }}-function-pods.{{ $.Release.Namespace }}
  namespace: {{ quote . }}
  labels:
    {{- include "tapline.labels" (list $ "function-pods") | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      tapline.io/instance: {{ include "tapline.instance" $ | quote }}
      tapline.io/home: {{ quote $.Release.Namespace }}
  policyTypes: [Ingress]
  ingress:
    # The executor gives a container function's port the name http-env.
    - ports: [{port: 8888}, {port: 8000}, {port: http-env}]
      from:
        {{- include "tapline.peer" $router | nindent 8 }}
        {{- include "tapline.peer" $executor | nindent 8 }}
    {{- if $.Values.executor.fissionApi.enabled }}
    - ports: [{port: 8888}]
      from:
        {{- include "tapline.fissionApi.peers" $ | nindent 8 }}
    {{- end }}
    {{- with $.Values.networkPolicy.functionPods.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
