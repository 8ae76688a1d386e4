{{- /* Rules that span several values. The schema could state them, but not explain them. */}}
{{- if and .Values.namespaces.list .Values.namespaces.selector }}
{{- fail "set namespaces.list or namespaces.selector, not both" }}
{{- end }}
{{- if and .Values.namespaces.selector (include "tapline.tenancy" .) }}
{{- fail "namespaces.selector needs a tenancy.mode of static" }}
{{- end }}
{{- range .Values.namespaces.shared }}
{{- if and (include "tapline.isConfined" $) (not (has . $.Values.namespaces.list)) }}
{{- fail (printf "namespaces.shared names %s, which is not in namespaces.list" .) }}
{{- end }}
{{- end }}
{{- if include "tapline.storeClaim" . }}
{{- if include "tapline.storeSecret" . }}
{{- fail "set store.sqlite.enabled or store.postgres.secretName, not both" }}
{{- end }}
{{- if gt (int .Values.executor.replicas) 1 }}
{{- fail "store.sqlite.enabled needs executor.replicas of 1, since executors can't share its volume. For more, use store.postgres" }}
{{- end }}
{{- if and .Values.store.sqlite.existingClaim .Values.store.sqlite.storageClass }}
{{- fail "set store.sqlite.existingClaim or store.sqlite.storageClass, not both" }}
{{- end }}
{{- end }}
{{- /* The schema's message would repeat the value, and so a password. */}}
{{- if not (regexMatch "^[-a-z0-9.]*$" (include "tapline.storeSecret" .)) }}
{{- fail "store.postgres.secretName must be the name of a Secret that holds the URL" }}
{{- end }}
{{- with .Values.router }}
{{- if and .autoscaling.enabled (gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas)) }}
{{- fail "router.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
{{- if and .autoscaling.enabled (not (dig "resources" "requests" "cpu" "" .)) }}
{{- fail "router.autoscaling needs router.resources.requests.cpu" }}
{{- end }}
{{- if and .internal.enabled (has (int .internal.port) (list 8888 8080)) }}
{{- fail "router.internal.port can't be 8888 or 8080, which are the router's other ports" }}
{{- end }}
{{- if and .service.nodePort (eq .service.type "ClusterIP") }}
{{- fail "router.service.nodePort needs a router.service.type of NodePort or LoadBalancer" }}
{{- end }}
{{- if and .service.externalTrafficPolicy (eq .service.type "ClusterIP") }}
{{- fail "router.service.externalTrafficPolicy needs a router.service.type of NodePort or LoadBalancer" }}
{{- end }}
{{- if (.tls).enabled }}
{{- $certManager := .tls.certManager | default dict }}
{{- if not (or .tls.secretName $certManager.issuerRef) }}
{{- fail "router.tls.enabled needs router.tls.secretName or router.tls.certManager.issuerRef" }}
{{- end }}
{{- if and (or $certManager.issuerRef $certManager.dnsNames) (not (and ($certManager.issuerRef).name $certManager.dnsNames)) }}
{{- fail "router.tls.certManager needs both issuerRef.name and dnsNames" }}
{{- end }}
{{- if $.Values.ingresses.enabled }}
{{- fail "router.tls.enabled can't go with ingresses.enabled: those Ingresses send plain HTTP to the router" }}
{{- end }}
{{- if ($.Values.gatewayAPI).enabled }}
{{- fail "router.tls.enabled can't go with gatewayAPI.enabled: those HTTPRoutes send plain HTTP to the router" }}
{{- end }}
{{- if $.Values.takeOver.enabled }}
{{- fail "router.tls.enabled can't go with takeOver.enabled: the callers of Fission's Service send plain HTTP" }}
{{- end }}
{{- end }}
{{- end }}
