# A token with which Prometheus scrapes the API server. Needs the namespace monitoring. Mount the
# Secret as a whole volume, not by subPath, and point the scrape job at it:
#
#   authorization: {credentials_file: /etc/prometheus/secrets/scraper-token/token}
#   tls_config: {ca_file: /etc/prometheus/secrets/scraper-token/ca.crt}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: scraper
  namespace: monitoring
  annotations:
    tokenrotor.dev/rotations: scraper
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: scraper
  namespace: monitoring
spec:
  serviceAccountName: scraper
  # Prometheus reads the file at each scrape, so this only covers the kubelet's delay.
  gracePeriod: 10m
  secrets:
    - name: scraper-token
      endpoint: InCluster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scraper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:monitoring
subjects:
  - kind: ServiceAccount
    name: scraper
    namespace: monitoring
