{{- /*
Fission's NetworkPolicies admit only its own pods. These add Tapline's, from before the post-renderer is first used.

A policy closes the pods that it selects to everyone whom no policy admits. So one is made only beside Fission's own,
which also owns it: when that is deleted, so is this.
*/}}
{{- $mode := dig "besideFission" "auto" .Values.networkPolicy | toString }}
{{- /* A lookup that is forbidden fails the installation. */}}
{{- $mayLook := or .Values.definitions.install (eq .Release.Namespace .Values.fissionNamespace) }}
{{- $policies := dict "storagesvc" "storagesvc-allow-internal" }}
{{- if or .Values.router.fallback .Values.router.internalFallback }}
{{- $_ := set $policies "router" "router-allow-ingress" }}
{{- end }}
{{- range $component, $name := $policies }}
{{- $found := dict }}
{{- if and (eq $mode "auto") $mayLook }}
{{- $found = lookup "networking.k8s.io/v1" "NetworkPolicy" $.Values.fissionNamespace $name }}
{{- end }}
{{- if or $found (eq $mode "true") }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-to-{{ $component }}.{{ $.Release.Namespace }}
  namespace: {{ quote $.Values.fissionNamespace }}
  labels:
    {{- include "tapline.labels" (list $ (print "to-" $component)) | nindent 4 }}
  {{- with $found }}
  ownerReferences:
    - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, name: {{ $name }}, uid: {{ quote .metadata.uid }}}
  {{- end }}
spec:
  podSelector:
    matchLabels: {svc: {{ $component }}}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $component "router" }}
    - from:
        {{- include "tapline.peer" (list $ "router") | nindent 8 }}
    {{- else }}
    - ports: [{port: 8000}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              tapline.io/instance: {{ include "tapline.instance" $ | quote }}
              tapline.io/home: {{ quote $.Release.Namespace }}
    {{- end }}
{{- end }}
{{- end }}
