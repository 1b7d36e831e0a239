# A token in the GitLab CI variable KUBE_TOKEN, pushed by External Secrets' webhook provider.
# Needs External Secrets v0.20.4 or newer, the namespace ci, the masked variable in your project, and the
# Secret gitlab-api, whose key token holds a GitLab token that may change the variable. The provider reads
# that Secret only if it has this label:
#
#   kubectl -n ci label secret gitlab-api external-secrets.io/type=webhook
#
# Not run against External Secrets or GitLab.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gitlab-deployer
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: gitlab-deployer
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: gitlab-deployer
  namespace: ci
spec:
  serviceAccountName: gitlab-deployer
  lifetime: 24h
  rotateEvery: 8h
  # This starts at the push. Make it as long as your longest job.
  gracePeriod: 2h
  secrets:
    - name: gitlab-deployer-token
      pushSecret:
        name: gitlab-deployer
---
apiVersion: external-secrets.io/v1alpha1
kind: PushSecret
metadata:
  name: gitlab-deployer
  namespace: ci
spec:
  secretStoreRefs:
    - kind: SecretStore
      name: gitlab
  selector:
    secret:
      name: gitlab-deployer-token
  data:
    - match:
        secretKey: token
        remoteRef:
          remoteKey: KUBE_TOKEN
---
# Use this store only to push. A read, or the check of updatePolicy: IfNotExists, would send the same PUT
# without the variable's name or the token.
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata:
  name: gitlab
  namespace: ci
spec:
  provider:
    webhook:
      # This address must not redirect: the provider would take a sign-in page's 200 for success.
      url: "https://gitlab.example.com/api/v4/projects/1/variables/{{ .remoteRef.remoteKey }}" # yours
      method: PUT
      timeout: 30s
      headers:
        Content-Type: application/json
        PRIVATE-TOKEN: "{{ .gitlab.token }}"
      # A token has only letters, digits, "-", "_" and ".", so it needs no JSON escaping, and GitLab can mask it.
      body: '{"value": "{{ index .remoteRef .remoteRef.remoteKey }}"}'
      secrets:
        - name: gitlab
          secretRef:
            name: gitlab-api
