{{/* Generated from config/base/user-roles.yaml by `make generate`. */}}
# Rotations and sets for the built-in roles view, edit and admin. Neither holds a token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenrotor-view
  labels:
    app.kubernetes.io/name: tokenrotor
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations, tokenrotationsets]
    verbs: [get, list, watch]
  # Neither holds a credential. They have no namespace, so only a ClusterRoleBinding grants this.
  - apiGroups: [tokenrotor.dev]
    resources: [remoteclusters, clustersources]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenrotor-edit
  labels:
    app.kubernetes.io/name: tokenrotor
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations, tokenrotationsets]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Nobody may grant a right that they lack, and the output of `tokenrotor rbac` has these.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenrotor-admin
  labels:
    app.kubernetes.io/name: tokenrotor
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations/status, tokenrotationsets/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # This verb allows no call. It marks a reader for the policy tokenrotor-readers.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [acknowledge]
