# A component for the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# A generator could merge into argocd-cm only by naming its namespace. So the scripts are copied from a
# ConfigMap that is not applied.
configMapGenerator:
  - name: tokenrotor-health
    files: [health.lua, remote-cluster-health.lua, fleet-health.lua]
    options:
      annotations:
        config.kubernetes.io/local-config: "true"
replacements:
  - source: {name: tokenrotor-health, fieldPath: "data.[health.lua]"}
    targets:
      - select: {kind: ConfigMap, name: argocd-cm}
        fieldPaths: ["data.[resource.customizations.health.tokenrotor.dev_TokenRotation]"]
        options: {create: true}
  - source: {name: tokenrotor-health, fieldPath: "data.[remote-cluster-health.lua]"}
    targets:
      - select: {kind: ConfigMap, name: argocd-cm}
        fieldPaths: ["data.[resource.customizations.health.tokenrotor.dev_RemoteCluster]"]
        options: {create: true}
  - source: {name: tokenrotor-health, fieldPath: "data.[fleet-health.lua]"}
    targets:
      - select: {kind: ConfigMap, name: argocd-cm}
        fieldPaths:
          - data.[resource.customizations.health.tokenrotor.dev_TokenRotationSet]
          - data.[resource.customizations.health.tokenrotor.dev_ClusterSource]
        options: {create: true}
