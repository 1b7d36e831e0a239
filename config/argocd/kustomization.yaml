# A component for the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
- name: argocd-cm
  behavior: merge
  files:
  - resource.customizations.health.tokenrotor.dev_TokenRotation=health.lua
  - resource.customizations.health.tokenrotor.dev_RemoteCluster=remote-cluster-health.lua
