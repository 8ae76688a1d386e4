{{- $router := dict "application" "fission-router" "svc" "router" }}
{{- range $name, $labels := dict "router" $router "executor" (dict "svc" "executor") "storagesvc" (dict "svc" "storagesvc") }}
---
apiVersion: apps/v1
kind: {{ ternary $.Values.routerKind "Deployment" (eq $name "router") }}
metadata:
  name: {{ $name }}
  labels: {{ merge (dict "chart" $.Values.revision) $labels | toJson }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: {{ $name }}
          env:
            - {name: FISSION_RESOURCE_NAMESPACES, value: {{ quote $.Values.namespaces }}}
          {{- if eq $name "router" }}
          image: fission-router
          ports: [{containerPort: 8888}, {containerPort: 8889}]
          readinessProbe:
            httpGet: {path: /router-healthz, port: 8888}
          {{- else }}
          image: pause
          {{- end }}
{{- end }}
{{- range $name, $ports := dict "router" (list 80 $.Values.routerPort) "router-internal" (list 8889 8889) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ merge (dict "chart" $.Values.revision "svc" $name) $router | toJson }}
spec:
  selector: {svc: router}
  ports: [{port: {{ first $ports }}, targetPort: {{ last $ports }}}]
{{- end }}
