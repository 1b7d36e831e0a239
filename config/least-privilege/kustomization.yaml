# The least-privilege profile: each rotation waits for the output of `tokenrotor rbac`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - cluster-role.yaml
  - credentials.yaml
