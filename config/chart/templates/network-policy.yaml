{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenrotor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.metricsFrom | nindent 8 }}
      ports:
        - port: metrics
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
    {{- if .Values.networkPolicy.dns }}
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    {{- end }}
    {{- with .Values.networkPolicy.remoteEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
