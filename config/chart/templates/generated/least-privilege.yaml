{{/* Generated from config/least-privilege/cluster-role.yaml by `make generate`. */}}
{{- if eq .Values.profile "least-privilege" }}
# No right on any Secret, ServiceAccount, token or workload. The name is that of the cluster-wide role, so that
# applying this profile over that one takes its rights away.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenrotor
  labels:
    app.kubernetes.io/name: tokenrotor
rules:
  # These are cluster-wide because a RoleBinding goes with its namespace, possibly before the operator
  # has removed its finalizer, and the namespace would then never finish terminating.
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations]
    verbs: [list, watch, patch]
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To connect to remote clusters, hold them while rotations name them, and report on them.
  - apiGroups: [tokenrotor.dev]
    resources: [remoteclusters]
    verbs: [list, watch, patch]
  - apiGroups: [tokenrotor.dev]
    resources: [remoteclusters/status]
    verbs: [patch]
  # To delete a set's rotations, and to end a deleted RemoteCluster after its forgetAfter.
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations]
    verbs: [delete]
  # To serve sets. A set deletes a rotation for a RemoteCluster only after it has read that cluster by name.
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotationsets]
    verbs: [list, watch, patch]
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotationsets/status]
    verbs: [patch]
  - apiGroups: [tokenrotor.dev]
    resources: [remoteclusters]
    verbs: [get]
  # To serve ClusterSources.
  - apiGroups: [tokenrotor.dev]
    resources: [clustersources]
    verbs: [list, watch]
  - apiGroups: [tokenrotor.dev]
    resources: [clustersources/status]
    verbs: [patch]
  # Its UID tells this hub from a restored clone.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # To warn when a policy is absent.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames:
      [tokenrotor-readers, tokenrotor-requesters, tokenrotor-rotations, tokenrotor-secrets, tokenrotor-workloads]
    verbs: [get]
{{- end }}
