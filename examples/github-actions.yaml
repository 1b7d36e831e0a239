# A token in the GitHub Actions secret KUBE_TOKEN, pushed by External Secrets v0.16.0 or newer.
# Needs the namespace ci, and a GitHub App that may write the repository's secrets, with its private
# key in the Secret github-app.
#
# Only the token is pushed: the runner masks each line of a secret, so a kubeconfig would turn every brace
# in the log into ***. The workflow takes the server and the CA from variables, as docs/consumers.md shows.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: github-actions
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: github-actions
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: github-actions
  namespace: ci
spec:
  serviceAccountName: github-actions
  lifetime: 24h
  rotateEvery: 8h
  # GitHub reads the secret when a run is queued, so this must cover the queue and the job.
  gracePeriod: 7h
  secrets:
    - name: github-actions-token
      pushSecret:
        name: github-actions
---
apiVersion: external-secrets.io/v1alpha1
kind: PushSecret
metadata:
  name: github-actions
  namespace: ci
spec:
  secretStoreRefs:
    - kind: SecretStore
      name: github
  selector:
    secret:
      name: github-actions-token
  data:
    - match:
        secretKey: token
        remoteRef:
          remoteKey: KUBE_TOKEN
---
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata:
  name: github
  namespace: ci
spec:
  provider:
    github:
      appID: 1 # yours
      installationID: 1 # yours
      organization: example
      # Without a repository, the secret is the organization's and by default every repository can read it.
      repository: app
      auth:
        privateKey:
          name: github-app
          key: private-key.pem
