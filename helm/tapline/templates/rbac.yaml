{{- /* All that the executor may do. The router and function pods get nothing. */}}

{{- define "tapline.rules.catalog" }}
- apiGroups: [fission.io]
  resources: [functions, environments, packages, httptriggers, timetriggers]
  verbs: [list, watch]
# Conditions, and on a Function itself only to remove Fission's finalizer.
- apiGroups: [fission.io]
  resources: [functions, functions/status, httptriggers/status, timetriggers/status]
  verbs: [patch]
# Publishing and deleting versions, each with a copy of its Package, and the status and owner of aliases.
# Fission's CLI publishes only a Package that has a status.
- apiGroups: [fission.io]
  resources: [functionversions]
  verbs: [list, watch, create, delete]
- apiGroups: [fission.io]
  resources: [packages]
  verbs: [create]
# No alias is deleted. Where OwnerReferencesPermissionEnforcement is on, as on OpenShift, giving one an owner needs the verb.
- apiGroups: [fission.io]
  resources: [functionaliases]
  verbs: [list, watch, patch, delete]
- apiGroups: [fission.io]
  resources: [functionaliases/status, packages/status]
  verbs: [patch]
# A version that one of these names is kept.
- apiGroups: [fission.io]
  resources: [messagequeuetriggers, kuberneteswatchtriggers]
  verbs: [list]
# Events about a Function, in its own namespace.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [list, watch]
{{- end }}

{{- define "tapline.rules.namespaces" }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- if include "tapline.tenancy" . }}
- apiGroups: [fission.io]
  resources: [fissiontenants]
  verbs: [list, watch]
# Conditions, and on a FissionTenant itself only to remove Fission's finalizer.
- apiGroups: [fission.io]
  resources: [fissiontenants, fissiontenants/status]
  verbs: [patch]
{{- end }}
{{- end }}

{{- define "tapline.rules.pods" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
# For `tapline logs`, and the traceback of a function that does not load.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch, create, patch]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch, create, patch]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- if .Values.takeOver.enabled }}
# For Fission's builders.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [create]
{{- end }}
{{- end }}

{{- define "tapline.rules.state" }}
# RBAC cannot limit create to a name.
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "tapline.instance" . }}-loader]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "tapline.instance" . }}-routers, {{ include "tapline.instance" . }}-history]
  verbs: [get, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "tapline.instance" . }}-leader]
  verbs: [get, list, watch, update]
# To see that the pod of a leader or a router has ended.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
{{- if .Values.ingresses.enabled }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list, watch, create, patch, delete]
{{- end }}
{{- if (.Values.gatewayAPI).enabled }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [list, watch, create, patch, delete]
{{- end }}
{{- end }}

{{- /* Takes (list $ RULES NAMESPACE). An empty namespace means the whole cluster. */}}
{{- define "tapline.grant" }}
{{- $ := first . }}
{{- $rules := index . 1 }}
{{- $namespace := last . }}
{{- $role := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "tapline:%s:%s:%s" $.Release.Namespace $.Release.Name $rules }}
{{- $metadata := dict "name" $name "labels" (include "tapline.labels" (list $ "executor") | fromYaml) }}
{{- if $namespace }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (print "tapline.rules." $rules) $ | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-executor, namespace: {{ quote $.Release.Namespace }}}
{{- end }}

{{- include "tapline.grant" (list $ "state" .Release.Namespace) }}
{{- with .Values.namespaces }}
{{- if include "tapline.isConfined" $ }}
{{- range .list }}
{{- include "tapline.grant" (list $ "catalog" .) }}
{{- end }}
{{- range include "tapline.podNamespaces" $ | fromJsonArray }}
{{- include "tapline.grant" (list $ "pods" .) }}
{{- end }}
{{- else }}
{{- include "tapline.grant" (list $ "catalog" "") }}
{{- include "tapline.grant" (list $ "pods" "") }}
{{- if or .selector (include "tapline.tenancy" $) }}
{{- include "tapline.grant" (list $ "namespaces" "") }}
{{- end }}
{{- end }}
{{- end }}
