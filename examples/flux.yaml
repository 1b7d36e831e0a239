# Flux runs on this cluster, and deploys to the cluster prod as its ServiceAccount ci/flux-deployer. A
# Kustomization or HelmRelease names the Secret in spec.kubeConfig.secretRef.name. Apply this file, and then run:
#
#   tokenrotor cluster add prod --remote-context prod --hub ops --allow-namespace flux-system
#   tokenrotor rbac --on-remote -f flux.yaml | kubectl --context prod apply -f -
#   kubectl --context prod -n ci annotate sa flux-deployer tokenrotor.dev/rotations=ops/flux-system/prod
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: prod
  namespace: flux-system
spec:
  serviceAccountName: flux-deployer
  remote:
    cluster: prod
    namespace: ci
  # Flux reads the Secret at each reconciliation, so make this longer than Flux's timeout.
  gracePeriod: 30m
  secrets:
    # If you have this Secret already, annotate it with tokenrotor.dev/accept-from=flux-system/prod. Only
    # the credential in its kubeconfig is then replaced, under `value` or whichever key holds it.
    - name: prod-kubeconfig
      format: Flux
