# What both profiles share. It lacks the operator's ClusterRole: apply ../default or ../least-privilege.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../../crds
  - policies.yaml
  - user-roles.yaml
  - identity.yaml
  - deployment.yaml
