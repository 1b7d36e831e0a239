apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tokenrotor
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
  podMetricsEndpoints:
  - port: metrics
    interval: 30s
