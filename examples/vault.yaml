# A token in the field token of ci/kubernetes, in Vault's KV v2 engine at secret/, pushed by External Secrets.
# Needs External Secrets v0.16.0 or newer, the namespace ci, and the role vault-push in Vault's Kubernetes auth
# method. Bind the role to the ServiceAccount ci/vault-push and the audience vault, and give it this policy:
#
#   path "secret/data/ci/kubernetes"     { capabilities = ["create", "read", "update"] }
#   path "secret/metadata/ci/kubernetes" { capabilities = ["create", "read", "update"] }
#
# Not run against External Secrets or Vault. For the token_reviewer_jwt of Vault's own Kubernetes auth method, see
# docs/outside.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vault-consumer
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: vault-consumer
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: vault-consumer
  namespace: ci
spec:
  serviceAccountName: vault-consumer
  lifetime: 24h
  rotateEvery: 8h
  # This starts at the push. Make it as long as a consumer keeps a token that it has read from Vault.
  gracePeriod: 2h
  secrets:
    - name: vault-consumer-token
      pushSecret:
        name: vault-consumer
---
apiVersion: external-secrets.io/v1alpha1
kind: PushSecret
metadata:
  name: vault-consumer
  namespace: ci
spec:
  secretStoreRefs:
    - kind: SecretStore
      name: vault
  selector:
    secret:
      name: vault-consumer-token
  data:
    - match:
        secretKey: token
        remoteRef:
          # Do not create this secret yourself: External Secrets refuses to overwrite one that it does not manage.
          remoteKey: ci/kubernetes
          # Without a property, the value must be a JSON object, and the push of a token fails.
          property: token
---
# External Secrets logs in to Vault as this ServiceAccount.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vault-push
  namespace: ci
---
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata:
  name: vault
  namespace: ci
spec:
  provider:
    vault:
      server: https://vault.example.com:8200 # yours
      path: secret
      version: v2
      auth:
        kubernetes:
          mountPath: kubernetes
          role: vault-push
          serviceAccountRef:
            name: vault-push
            audiences: [vault]
