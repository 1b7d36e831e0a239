# Gives Argo CD a rotating token for each cluster whose kubeconfig is in the namespace clusters, now or later.
# docs/sources.md explains the source, and docs/fleet.md the set.
apiVersion: tokenrotor.dev/v1alpha1
kind: ClusterSource
metadata: {name: main}
spec:
  hub: ops
  secrets: {namespace: clusters}   # each <cluster>-kubeconfig, as Cluster API writes them
  labels: {fleet: main}
  copyLabels: [env]
  grants:
    - set: argocd/argocd
      serviceAccount: kube-system/argocd-manager
      clusterRole: cluster-admin
  forgetAfter: 24h
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotationSet
metadata: {name: argocd, namespace: argocd}
spec:
  clusterSelector: {matchLabels: {fleet: main}}
  copyLabels: [env]
  template:
    serviceAccountName: argocd-manager
    remote: {namespace: kube-system}
    secrets: [{name: "cluster-{cluster}", format: ArgoCD}]
  stages:
    - {selector: {matchLabels: {env: staging}}, wait: 24h}
