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
  egress:
    # The API servers of this cluster and of remote ones. No selector can name them, so this allows
    # their usual ports. Add a remote's port if it differs, or `to` with an ipBlock to narrow it.
    - ports:
        - port: 443
        - port: 6443
    # DNS, for the names of remote clusters.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
