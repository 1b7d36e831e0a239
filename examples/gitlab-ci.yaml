# A token in the GitLab CI variable KUBE_TOKEN. External Secrets' GitLab provider cannot push, so a
# CronJob runs `tokenrotor sync`, which passes each new token to curl and then acknowledges it.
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
# The rights that `tokenrotor rbac --reader ci/gitlab-sync ci/gitlab-ci` prints.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gitlab-sync
  namespace: ci
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gitlab-ci-token]
    verbs: [acknowledge, get, patch]
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations]
    resourceNames: [gitlab-ci]
    verbs: [get]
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
              image: example/tokenrotor-and-curl # yours: any image with sh, curl and the tokenrotor binary
              env:
                - name: VARIABLE_URL
                  value: https://gitlab.example.com/api/v4/projects/1/variables/KUBE_TOKEN # yours
                - name: GITLAB_TOKEN
                  valueFrom:
                    secretKeyRef: {name: gitlab-api, key: token}
              command:
                - tokenrotor
                - sync
                - ci/gitlab-ci
                - --once
                - --exec
                - |
                  # Through standard input, so that neither token shows in a process list.
                  status=$(printf 'header = "PRIVATE-TOKEN: %s"\ndata = "value=%s"\n' "$GITLAB_TOKEN" "$(cat)" |
                    curl --config - --silent --show-error --output /dev/null --write-out '%{http_code}' \
                      --request PUT "$VARIABLE_URL") || exit
                  # curl --fail would take a redirect, such as one to a sign-in page, for success.
                  case $status in
                    2??) ;;
                    *) echo "GitLab answered HTTP $status"; exit 1 ;;
                  esac
