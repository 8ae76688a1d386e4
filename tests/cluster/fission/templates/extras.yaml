{{- if .Values.extras }}
{{- /* As when the function and builder namespaces are the same, or a namespace is listed twice. */}}
{{- range until 2 }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: twice
---
apiVersion: v1
kind: Service
metadata:
  name: executor
spec:
  selector: {svc: executor}
  ports: [{port: 80, targetPort: 8888}]
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: router-monitor
spec:
  selector:
    matchLabels: {svc: router}
  endpoints: [{targetPort: 8080}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: router
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: router}
  maxReplicas: 3
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: router-async
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: router}
{{- end }}
