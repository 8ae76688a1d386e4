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
      {{- with .routerFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $.Values.router.internal.enabled }}
    - ports: [{port: 8889}]
      {{- if .internalFrom }}
      from: {{ toJson .internalFrom }}
      {{- else if not $.Values.router.internal.signed }}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Values.fissionNamespace }}}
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
