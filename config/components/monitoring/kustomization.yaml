# Needs the Prometheus Operator's CRDs. docs/operating.md explains the metrics and the alerts.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- podmonitor.yaml
- prometheusrule.yaml
configMapGenerator:
- name: tokenrotor-dashboard
  namespace: tokenrotor-system
  files:
  - tokenrotor.json=dashboard.json
  options:
    disableNameSuffixHash: true
    labels:
      app.kubernetes.io/name: tokenrotor
      # Grafana's sidecar loads the ConfigMaps that have this label.
      grafana_dashboard: "1"
