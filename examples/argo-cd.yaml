# An Argo CD cluster Secret for this cluster, under an identity of its own. Needs the namespaces ci
# and argocd. Do not run `argocd cluster rotate-auth` on it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: argocd-deployer
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: argocd-deployer
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: argocd-deployer
  namespace: ci
spec:
  serviceAccountName: argocd-deployer
  # Each new token makes Argo CD rebuild its cache of the cluster, as it does every 12 hours anyway.
  lifetime: 7d
  rotateEvery: 3d
  gracePeriod: 30m
  secrets:
    - name: cluster-production
      namespace: argocd
      format: ArgoCD
---
# The Secret is in another namespace, so its owner creates it and consents.
apiVersion: v1
kind: Secret
metadata:
  name: cluster-production
  namespace: argocd
  annotations:
    tokenrotor.dev/accept-from: ci/argocd-deployer
# The operator keeps these keys as you set them.
stringData:
  name: production
  project: default
