{{- $router := list $ "router" }}
{{- $tls := ne .Values.tls.source "none" }}
{{- $publicTlsSecret := include "tapline.publicTlsSecret" . }}
{{- $internalPort := include "tapline.internalPort" . }}
{{- $unlistingSeconds := 5 }}
{{- with .Values.router }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tapline.metadata" $router | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tapline.metadata" $router | nindent 2 }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "tapline.selector" $router | nindent 6 }}
  template:
    metadata:
      {{- include "tapline.podMetadata" $router | nindent 6 }}
    spec:
      {{- include "tapline.podSettings" $router | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $unlistingSeconds .drainSeconds 5 }}
      {{- include "tapline.spread" $router | nindent 6 }}
      containers:
        - {{ include "tapline.container" $router | indent 10 | trim }}
          args:
            - router
            - --listen=:8888
            - --metrics=:8080
            - --executor={{ ternary "https" "http" $tls }}://{{ $.Release.Name }}-executor.{{ $.Release.Namespace }}.svc:50051
            {{- if $tls }}
            - --tls=/etc/tapline/tls
            {{- end }}
            {{- if $publicTlsSecret }}
            - --public-tls=/etc/tapline/public-tls
            {{- end }}
            {{- with include "tapline.limitFlags" $ | trim }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- with .trustedProxies }}
            - {{ print "--trusted-proxies=" (join "," .) | quote }}
            {{- end }}
            - {{ print "--log=" $.Values.log | quote }}
            - --log-format={{ $.Values.logFormat }}
            - --queue-timeout={{ .queueTimeout }}
            # New connections keep coming until every node has heard that the pod is leaving.
            - --shutdown-delay={{ $unlistingSeconds }}s
            - --drain-timeout={{ .drainSeconds }}s
            {{- if toString .leaseKeep }}
            - --lease-keep={{ .leaseKeep }}
            {{- end }}
            {{- with .fallback }}
            - {{ print "--fallback=" . | quote }}
            {{- end }}
            {{- with .internalFallback }}
            - {{ print "--internal-fallback=" . | quote }}
            {{- end }}
            {{- if .useEncodedPath }}
            - --use-encoded-path
            {{- end }}
            {{- if .auth.enabled }}
            - --auth
            - {{ print "--login-path=" .auth.loginPath | quote }}
            - --token-lifetime={{ .auth.tokenLifetime }}
            - {{ print "--token-issuer=" .auth.issuer | quote }}
            {{- end }}
            {{- if .internal.enabled }}
            - --internal-listen=:{{ $internalPort }}
            {{- end }}
            {{- if .accessLog }}
            - --access-log
            {{- end }}
            {{- if not .structuredErrors }}
            - --structured-errors=false
            {{- end }}
            {{- if .debugErrors }}
            - --debug-errors
            {{- end }}
            {{- if not .securityHeaders }}
            - --security-headers=false
            {{- end }}
            {{- with .reportedVersion }}
            - {{ print "--reported-version=" . | quote }}
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "tapline.traceVariables" $ | nindent 12 }}
            {{- if .auth.enabled }}
            {{- range $name, $key := dict "AUTH_USERNAME" "username" "AUTH_PASSWORD" "password" "JWT_SIGNING_KEY" "jwtSigningKey" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.router.auth.secretName }}, key: {{ $key }}}
            {{- end }}
            {{- end }}
            {{- if and .internal.enabled .internal.signed }}
            {{- with $.Values.internalAuth }}
            - name: FISSION_INTERNAL_AUTH_SECRET
              valueFrom:
                secretKeyRef: {name: {{ required "router.internal.signed needs internalAuth.secretName" .secretName | quote }}, key: {{ quote .key }}}
            - name: FISSION_INTERNAL_AUTH_SECRET_OLD
              valueFrom:
                secretKeyRef: {name: {{ quote .secretName }}, key: {{ quote .oldKey }}, optional: true}
            {{- end }}
            {{- end }}
            {{- with .extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8888}
            - {name: metrics, containerPort: 8080}
            {{- if .internal.enabled }}
            - {name: internal, containerPort: {{ $internalPort }}}
            {{- end }}
          {{- /* The router answers these in plain HTTP even if the port has TLS. */}}
          livenessProbe:
            httpGet: {path: /router-healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if or $tls $publicTlsSecret }}
          volumeMounts:
            {{- if $tls }}
            - {name: tls, mountPath: /etc/tapline/tls, readOnly: true}
            {{- end }}
            {{- if $publicTlsSecret }}
            - {name: public-tls, mountPath: /etc/tapline/public-tls, readOnly: true}
            {{- end }}
      volumes:
        {{- if $tls }}
        - {{ include "tapline.tlsVolume" $router | indent 10 | trim }}
        {{- end }}
        {{- with $publicTlsSecret }}
        - name: public-tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tapline.metadata" $router | nindent 2 }}
  {{- with .service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .service.type }}
  {{- /* Not every load balancer takes two address families, so only a ClusterIP asks for both by itself. */}}
  {{- with .service.ipFamilyPolicy | default (ternary "PreferDualStack" "" (eq .service.type "ClusterIP")) }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  {{- with .service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  {{- with .service.ipFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "tapline.selector" $router | nindent 4 }}
  ports:
    - name: {{ if $publicTlsSecret }}https{{ else }}http{{ end }}
      port: {{ include "tapline.publicPort" $ }}
      targetPort: 8888
      {{- with .service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- if .internal.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tapline.metadata" (list $ "router-internal") | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "tapline.selector" $router | nindent 4 }}
  ports:
    - {name: http, port: {{ $internalPort }}, targetPort: {{ $internalPort }}}
{{- end }}
{{- include "tapline.disruptionBudget" $router }}
{{- if .autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "tapline.metadata" $router | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $.Release.Name }}-router}
  minReplicas: {{ .autoscaling.minReplicas }}
  maxReplicas: {{ .autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- end }}
