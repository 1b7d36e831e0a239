# Two Jenkins credentials, for the plugin kubernetes-credentials-provider. Each Secret's name is its
# credential ID. Needs the namespaces ci and jenkins.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jenkins
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: jenkins
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: jenkins
  namespace: ci
spec:
  serviceAccountName: jenkins
  # A build keeps the credential that it started with, so make this as long as your longest build.
  gracePeriod: 2h
  secrets:
    - name: deployer-token
      namespace: jenkins
      format: JenkinsText
    - name: deployer-kubeconfig
      namespace: jenkins
      format: JenkinsFile
      endpoint: InCluster
---
# The Secret is in another namespace, so its owner creates it and consents.
apiVersion: v1
kind: Secret
metadata:
  name: deployer-token
  namespace: jenkins
  annotations:
    tokenrotor.dev/accept-from: ci/jenkins
---
apiVersion: v1
kind: Secret
metadata:
  name: deployer-kubeconfig
  namespace: jenkins
  annotations:
    tokenrotor.dev/accept-from: ci/jenkins
