# A token for a deploy job: replaced every 8 hours, and the old one revoked after a short grace period.
apiVersion: v1
kind: Namespace
metadata:
  name: ci
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deployer
  namespace: ci
  annotations:
    # Consent: the rotations that may mint this ServiceAccount's tokens.
    tokenrotor.dev/rotations: deployer
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: deployer
  namespace: ci
spec:
  serviceAccountName: deployer
  lifetime: 24h
  rotateEvery: 8h
  # Short enough to watch. In production, cover your longest job; the default is 1h.
  gracePeriod: 8s
  secrets:
    - name: deployer-token
    - name: deployer-kubeconfig
      format: Kubeconfig
