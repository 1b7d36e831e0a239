# Jenkins runs on this cluster with the plugin kubernetes-credentials-provider, and deploys to the cluster prod as
# its ServiceAccount ci/jenkins. Each Secret's name is its credential ID. Apply this file, and then run:
#
#   tokenrotor cluster add prod --remote-context prod --hub ops --allow-namespace jenkins
#   tokenrotor rbac --on-remote -f jenkins.yaml | kubectl --context prod apply -f -
#   kubectl --context prod -n ci annotate sa jenkins tokenrotor.dev/rotations=ops/jenkins/prod
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: prod
  namespace: jenkins
spec:
  serviceAccountName: jenkins
  remote:
    cluster: prod
    namespace: ci
  # A build keeps the credential that it started with, so make this as long as your longest build.
  gracePeriod: 2h
  secrets:
    - name: prod-token
      format: JenkinsText
    - name: prod-kubeconfig
      format: JenkinsFile
