{{/* Generated from config/components/monitoring/podmonitor.yaml by `make generate`. */}}
{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tokenrotor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    app.kubernetes.io/name: tokenrotor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
  podMetricsEndpoints:
  - port: metrics
    interval: 30s
{{- end }}
