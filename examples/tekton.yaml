# A kubeconfig for Tekton tasks. Needs the namespace ci. Bind it in a PipelineRun:
#
#   workspaces:
#     - name: kubeconfig-dir
#       secret: {secretName: tekton-kubeconfig}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tekton-deployer
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: tekton-deployer
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: tekton-deployer
  namespace: ci
spec:
  serviceAccountName: tekton-deployer
  # Make this as long as your longest step, plus two minutes for the kubelet to refresh the mount.
  gracePeriod: 1h5m
  secrets:
    # Keep the key kubeconfig: the catalog's tasks silently ignore any other.
    - name: tekton-kubeconfig
      format: Kubeconfig
      endpoint: InCluster
