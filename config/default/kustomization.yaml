# The cluster-wide profile: rotations work in every namespace, with no further grant.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - cluster-role.yaml
