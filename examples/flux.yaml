# A kubeconfig for a Flux Kustomization or HelmRelease, which names it in
# spec.kubeConfig.secretRef.name. Needs the namespaces ci and flux-system.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flux-deployer
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: flux-deployer
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: flux-deployer
  namespace: ci
spec:
  serviceAccountName: flux-deployer
  # Flux reads the Secret at each reconciliation, so make this longer than Flux's timeout.
  gracePeriod: 30m
  secrets:
    - name: deployer-kubeconfig
      namespace: flux-system
      format: Flux
      endpoint: InCluster
---
# The Secret is in another namespace, so its owner creates it and consents.
apiVersion: v1
kind: Secret
metadata:
  name: deployer-kubeconfig
  namespace: flux-system
  annotations:
    tokenrotor.dev/accept-from: ci/flux-deployer
