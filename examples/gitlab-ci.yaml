# A token in the GitLab CI variable KUBE_TOKEN. External Secrets' GitLab provider cannot push, so a
# CronJob copies each new token and then acknowledges it.
# Needs the namespace ci, the masked variable in your project, and the Secret gitlab-api, whose key token
# holds a GitLab token that may change the variable.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gitlab-ci
  namespace: ci
  annotations:
    tokenrotor.dev/rotations: gitlab-ci
---
apiVersion: tokenrotor.dev/v1alpha1
kind: TokenRotation
metadata:
  name: gitlab-ci
  namespace: ci
spec:
  serviceAccountName: gitlab-ci
  lifetime: 24h
  rotateEvery: 8h
  # This starts at the acknowledgement. Make it as long as your longest job.
  gracePeriod: 2h
  secrets:
    - name: gitlab-ci-token
      awaitAck: true
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gitlab-sync
  namespace: ci
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gitlab-sync
  namespace: ci
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gitlab-ci-token]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gitlab-sync
  namespace: ci
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gitlab-sync
subjects:
  - kind: ServiceAccount
    name: gitlab-sync
    namespace: ci
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gitlab-sync
  namespace: ci
spec:
  # After a revoke, pipelines have no working token until the next run.
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 120
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: gitlab-sync
          restartPolicy: Never
          containers:
            - name: sync
              image: example/kubectl-and-curl # yours: any image with sh, kubectl and curl
              env:
                - name: VARIABLE_URL
                  value: https://gitlab.example.com/api/v4/projects/1/variables/KUBE_TOKEN # yours
                - name: GITLAB_TOKEN
                  valueFrom:
                    secretKeyRef: {name: gitlab-api, key: token}
              command:
                - sh
                - -euc
                - |
                  # One read, so that the revision and the token belong together.
                  state=$(kubectl -n ci get secret gitlab-ci-token -o go-template='
                    {{index .metadata.annotations "tokenrotor.dev/revision"}}
                    {{or (index .metadata.annotations "tokenrotor.dev/acknowledged") "none"}}
                    {{.data.token | base64decode}}')
                  set -- $state
                  [ "$1" != "$2" ] || exit 0
                  # Through standard input, so that neither token shows in a process list.
                  status=$(printf 'header = "PRIVATE-TOKEN: %s"\ndata = "value=%s"\n' "$GITLAB_TOKEN" "$3" |
                    curl --config - --silent --show-error --output /dev/null --write-out '%{http_code}' \
                      --request PUT "$VARIABLE_URL")
                  # curl --fail would take a redirect, such as one to a sign-in page, for success.
                  case $status in
                    2??) ;;
                    *) echo "GitLab answered HTTP $status, so revision $1 is not acknowledged" >&2; exit 1 ;;
                  esac
                  kubectl -n ci annotate --overwrite secret gitlab-ci-token "tokenrotor.dev/acknowledged=$1"
