{{/* Generated from config/base/identity.yaml by `make generate`. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenrotor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tokenrotor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tokenrotor
  labels:
    app.kubernetes.io/name: tokenrotor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tokenrotor
subjects:
  - kind: ServiceAccount
    name: tokenrotor
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokenrotor-leader-election
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tokenrotor
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ range .Values.shards }}tokenrotor-{{ .name }}, {{ else }}tokenrotor{{ end }}]
    verbs: [get, update]
  # RBAC cannot limit a POST by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokenrotor-leader-election
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: tokenrotor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tokenrotor-leader-election
subjects:
  - kind: ServiceAccount
    name: tokenrotor
    namespace: {{ .Release.Namespace | quote }}
---
# The API server's public address and CA, for delivered kubeconfigs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokenrotor-cluster-info
  namespace: kube-public
  labels:
    app.kubernetes.io/name: tokenrotor
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokenrotor-cluster-info
  namespace: kube-public
  labels:
    app.kubernetes.io/name: tokenrotor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tokenrotor-cluster-info
subjects:
  - kind: ServiceAccount
    name: tokenrotor
    namespace: {{ .Release.Namespace | quote }}
