{{- /* Who may call whom, since v1.23. */}}
{{- $router := dict "matchLabels" (dict "application" "fission-router" "svc" "router") }}
{{- $executor := dict "matchLabels" (dict "svc" "executor") }}
{{- $types := dict "key" "executorType" "operator" "In" "values" (list "poolmgr" "newdeploy" "container") }}
{{- $functions := dict "matchExpressions" (list $types) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: router-allow-ingress
  labels: {application: fission-router, svc: router}
spec:
  podSelector: {{ toJson $router }}
  ingress:
    - ports: [{port: {{ .Values.routerPort }}}, {port: 8080}]
    - ports: [{port: 8889}]
      from: [{podSelector: {matchLabels: {svc: timer}}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: executor-allow-internal
  labels: {svc: executor}
spec:
  podSelector: {{ toJson $executor }}
  ingress:
    - ports: [{port: 8888}]
      from: [{podSelector: {{ toJson $router }}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: functionpods-allow-internal
  namespace: default
  labels: {svc: executor}
spec:
  podSelector: {{ toJson $functions }}
  ingress:
    - ports: [{port: 8000}, {port: 8888}]
      from: [{namespaceSelector: {}, podSelector: {{ toJson $executor }}}]
    - ports: [{port: 8888}]
      from: [{namespaceSelector: {}, podSelector: {{ toJson $router }}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: storagesvc-allow-internal
  labels: {svc: storagesvc}
spec:
  podSelector:
    matchLabels: {svc: storagesvc}
  ingress:
    - ports: [{port: 8000}]
      from:
        - {namespaceSelector: {}, podSelector: {matchLabels: {owner: buildermgr}}}
        - {namespaceSelector: {}, podSelector: {{ toJson $functions }}}
{{- range $name, $selector := dict "router" $router "executor" $executor }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  minAvailable: 1
  selector: {{ toJson $selector }}
{{- end }}
