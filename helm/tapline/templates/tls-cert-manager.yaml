{{- if eq .Values.tls.source "cert-manager" }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" (print .Release.Name "-ca") }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tapline.metadata" (list $ "root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tapline.metadata" (list $ "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ .Release.Name }} CA
  secretName: {{ .Release.Name }}-ca
  duration: 87600h
  # A renewed CA with the same key still vouches for the certificates in use.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ .Release.Name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tapline.metadata" (list $ "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ .Release.Name }}-ca}
{{- end }}
{{- range list "executor" "router" "admin" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tapline.metadata" (list $ (print . "-tls")) | nindent 2 }}
spec:
  secretName: {{ $.Release.Name }}-{{ . }}-tls
  commonName: tapline-{{ . }}
  dnsNames: [tapline-{{ . }}]
  usages: [digital signature, {{ ternary "server auth" "client auth" (eq . "executor") }}]
  duration: {{ $.Values.tls.certManager.duration }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
{{- end }}
