{{- $secret := include "tapline.publicTlsSecret" . }}
{{- if and $secret ((.Values.router.tls).certManager).issuerRef }}
{{- with .Values.router.tls.certManager }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tapline.metadata" (list $ "public-tls") | nindent 2 }}
spec:
  secretName: {{ quote $secret }}
  dnsNames: {{ toJson .dnsNames }}
  usages: [digital signature, server auth]
  {{- with .duration }}
  duration: {{ . }}
  {{- end }}
  # A handshake costs the router far less with this than with cert-manager's default, RSA.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml .issuerRef | nindent 4 }}
{{- end }}
{{- end }}
