# To read remote clusters' credentials. Their names are not known in advance, so this opens every
# Secret in the operator's namespace: keep nothing else there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokenrotor-credentials
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokenrotor-credentials
  namespace: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tokenrotor-credentials
subjects:
  - kind: ServiceAccount
    name: tokenrotor
    namespace: tokenrotor-system
