{{- $executor := list $ "executor" }}
{{- $tls := ne .Values.tls.source "none" }}
{{- $fissionApi := .Values.executor.fissionApi.enabled }}
{{- $pods := .Values.pods }}
{{- $gateway := .Values.gatewayAPI | default dict }}
{{- $claim := include "tapline.storeClaim" . }}
{{- $storeSecret := include "tapline.storeSecret" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tapline.metadata" $executor | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tapline.metadata" $executor | nindent 2 }}
spec:
  replicas: {{ .Values.executor.replicas }}
  strategy:
    {{- if $claim }}
    # A new pod on another node could not mount the volume while the old one runs.
    type: Recreate
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "tapline.selector" $executor | nindent 6 }}
  template:
    metadata:
      {{- include "tapline.podMetadata" $executor | nindent 6 }}
        {{- with $pods.spec }}
        checksum/pod-spec: {{ toJson . | sha256sum | quote }}
        {{- end }}
    spec:
      {{- include "tapline.podSettings" $executor | nindent 6 }}
      terminationGracePeriodSeconds: 10
      {{- include "tapline.spread" $executor | nindent 6 }}
      containers:
        - {{ include "tapline.container" $executor | indent 10 | trim }}
          args:
            - executor
            - --grpc=:50051
            - --metrics=:8080
            - {{ ternary "--tls=/etc/tapline/tls" "--insecure" $tls }}
            - {{ print "--log=" .Values.log | quote }}
            - --log-format={{ .Values.logFormat }}
            - --instance={{ include "tapline.instance" . }}
            - --fission-namespace={{ .Values.fissionNamespace }}
            - --own-namespace={{ .Release.Namespace }}
            {{- with .Values.namespaces.list }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.namespaces.selector }}
            - {{ print "--namespace-selector=" . | quote }}
            {{- end }}
            {{- with include "tapline.tenancy" . }}
            - --tenancy={{ . }}
            {{- end }}
            {{- with .Values.namespaces.functionNamespace }}
            - --function-namespace={{ . }}
            {{- end }}
            {{- with .Values.namespaces.shared }}
            - --shared-namespaces={{ join "," . }}
            {{- end }}
            - {{ print "--fetcher-image=" ($pods.fetcher.image | default (include "tapline.image" .)) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - {{ print "--fetcher-requests=" (include "tapline.quantities" $pods.fetcher.resources.requests) | quote }}
            - {{ print "--fetcher-limits=" (include "tapline.quantities" $pods.fetcher.resources.limits) | quote }}
            {{- with $pods.fetcher.insecureRegistries }}
            - {{ print "--insecure-registries=" (join "," .) | quote }}
            {{- end }}
            {{- if $pods.spec }}
            - --pod-spec=/etc/tapline/pods/spec.yaml
            {{- end }}
            {{- with include "tapline.routerUrl" . }}
            - {{ print "--router-url=" . | quote }}
            {{- end }}
            {{- if $pods.lazyPools }}
            - --lazy-pools
            {{- end }}
            {{- with $pods.unsafeSpecs }}
            - --unsafe-pod-specs={{ . }}
            {{- end }}
            {{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
            - --exec-sleep
            {{- end }}
            {{- if .Values.takeOver.enabled }}
            - --builder-accounts
            {{- end }}
            {{- if .Values.ingresses.enabled }}
            - --ingresses
            - --ingress-service={{ .Release.Name }}-router:{{ .Values.router.service.port }}
            - {{ print "--ingress-annotations=" (join "," .Values.ingresses.annotations) | quote }}
            - {{ print "--ingress-tls-secrets=" (join "," .Values.ingresses.tlsSecrets) | quote }}
            {{- end }}
            {{- if $gateway.enabled }}
            - --gateway-api
            {{- if not .Values.ingresses.enabled }}
            - --ingress-service={{ .Release.Name }}-router:{{ .Values.router.service.port }}
            {{- end }}
            {{- with $gateway.defaultParentRef }}
            - --gateway-default-parent={{ . }}
            {{- end }}
            {{- range $name, $globs := pick $gateway "parents" "annotations" }}
            - {{ printf "--gateway-%s=%s" $name (join "," $globs) | quote }}
            {{- end }}
            {{- end }}
            {{- if and (or .Values.ingresses.enabled $gateway.enabled) .Values.router.internal.enabled (not .Values.router.fallback) }}
            - --allow-root-routes
            {{- end }}
            {{- with .Values.executor.maxNamespacePods }}
            - {{ print "--max-namespace-pods=" . | quote }}
            {{- end }}
            {{- with .Values.executor.maxEnvironmentPods }}
            - {{ print "--max-environment-pods=" . | quote }}
            {{- end }}
            {{- with .Values.executor.startPolicy }}
            - --start-policy={{ . }}
            {{- end }}
            {{- with .Values.executor.keepAlive }}
            - --keep-alive={{ . }}
            {{- end }}
            {{- with .Values.executor.coldStartCost }}
            - --cold-start-cost={{ . }}
            {{- end }}
            {{- if hasKey .Values.executor "maxProvisionedPods" }}
            - --max-provisioned-pods={{ int .Values.executor.maxProvisionedPods }}
            {{- end }}
            {{- if $claim }}
            - --store=sqlite:/var/lib/tapline/queue.db
            {{- end }}
            {{- if or $claim $storeSecret }}
            {{- with .Values.store.maxMib }}
            - --store-max-mib={{ int64 . }}
            {{- end }}
            {{- with .Values.store.asyncConcurrency }}
            - --async-concurrency={{ int64 . }}
            {{- end }}
            {{- with .Values.store.resultTtl }}
            - --result-ttl={{ . }}
            {{- end }}
            {{- with .Values.store.deadLetterTtl }}
            - --dead-letter-ttl={{ . }}
            {{- end }}
            {{- end }}
            {{- if $fissionApi }}
            - --fission-api=:8888
            {{- end }}
            {{- range .Values.executor.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: TAPLINE_ADVERTISE
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with .Values.internalAuth }}
            {{- if .secretName }}
            - name: FISSION_INTERNAL_AUTH_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote .secretName }}, key: {{ quote .key }}, optional: {{ .optional }}}
            {{- if $fissionApi }}
            - name: FISSION_INTERNAL_AUTH_SECRET_OLD
              valueFrom:
                secretKeyRef: {name: {{ quote .secretName }}, key: {{ quote .oldKey }}, optional: true}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if $claim }}
            # No other folder is writable.
            - {name: SQLITE_TMPDIR, value: /var/lib/tapline}
            {{- end }}
            {{- if $storeSecret }}
            - name: TAPLINE_STORE
              valueFrom:
                secretKeyRef: {name: {{ quote $storeSecret }}, key: {{ .Values.store.postgres.key | default "url" | quote }}}
            {{- end }}
            {{- include "tapline.traceVariables" . | nindent 12 }}
            {{- with .Values.executor.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 8080}
            {{- if $fissionApi }}
            - {name: fission-api, containerPort: 8888}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          {{- if or $tls $pods.spec $claim }}
          volumeMounts:
            {{- if $tls }}
            - {name: tls, mountPath: /etc/tapline/tls, readOnly: true}
            {{- end }}
            {{- if $pods.spec }}
            - {name: pod-spec, mountPath: /etc/tapline/pods, readOnly: true}
            {{- end }}
            {{- if $claim }}
            - {name: store, mountPath: /var/lib/tapline}
            {{- end }}
      volumes:
        {{- if $tls }}
        - {{ include "tapline.tlsVolume" $executor | indent 10 | trim }}
        {{- end }}
        {{- if $pods.spec }}
        - name: pod-spec
          configMap: {name: {{ .Release.Name }}-executor}
        {{- end }}
        {{- if $claim }}
        - name: store
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
        {{- end }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tapline.metadata" $executor | nindent 2 }}
spec:
  clusterIP: None
  # Routers redial by themselves, and find a new executor sooner if its name never waits for a probe.
  publishNotReadyAddresses: true
  selector:
    {{- include "tapline.selector" $executor | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 8080}
    {{- if $fissionApi }}
    - {name: fission-api, port: 8888}
    {{- end }}
{{- include "tapline.disruptionBudget" $executor }}
{{- with $pods.spec }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tapline.metadata" $executor | nindent 2 }}
data:
  spec.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
