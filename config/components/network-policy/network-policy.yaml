apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenrotor
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenrotor
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
  # The operator calls only the API server, by its IP address. No selector can name that server, so
  # this allows its usual ports: add `to` with an ipBlock to narrow it.
  egress:
    - ports:
        - port: 443
        - port: 6443
