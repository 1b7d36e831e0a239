# Argo CD runs on this cluster, and deploys to the cluster prod as the ServiceAccount
# ci/argocd-manager, which `argocd cluster add --system-namespace ci` makes there. Its default is
# kube-system, where GKE Autopilot and managed OpenShift refuse writes. Apply this file, and then run:
#
#   tokenrotor cluster add prod --remote-context prod --hub ops --allow-namespace argocd
#   tokenrotor rbac --on-remote -f argo-cd.yaml | kubectl --context prod apply -f -
#   kubectl --context prod -n ci annotate sa argocd-manager tokenrotor.dev/rotations=ops/argocd/prod
#
# If Argo CD already has a Secret for that cluster, name it in `secrets` and give it the annotation
# below, or let `tokenrotor create --format ArgoCD` do both. Only the credential in it is replaced.
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: prod
  namespace: argocd
spec:
  serviceAccountName: argocd-manager
  remote:
    cluster: prod
    namespace: ci
  # Each new token makes Argo CD rebuild its cache of the cluster, as it does every 12 hours anyway.
  lifetime: 7d
  rotateEvery: 3d
  gracePeriod: 30m
  secrets:
    - name: cluster-prod
      format: ArgoCD
---
# You create this Secret and consent, so that it can have keys of your own. Do not run
# `argocd cluster rotate-auth` on it.
apiVersion: v1
kind: Secret
metadata:
  name: cluster-prod
  namespace: argocd
  annotations:
    tokenrotor.dev/accept-from: argocd/prod
    # If the Secret has a `server` that is not the RemoteCluster's, such as a gateway, confirm it:
    # tokenrotor.dev/accept-server: https://gateway.example.com/prod
# The operator keeps these keys as you set them.
stringData:
  name: production
  project: default
