{{/* Generated from config/default/cluster-role.yaml by `make generate`. */}}
{{- if eq .Values.profile "cluster-wide" }}
# This role reads every Secret and mints every ServiceAccount's tokens: it is as good as cluster-admin.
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
    resources: [tokenrotations]
    verbs: [create]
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
  - apiGroups: [tokenrotor.dev]
    resources: [remoteclusters]
    verbs: [create, delete]
  - apiGroups: [tokenrotor.dev]
    resources: [tokenrotations]
    verbs: [get]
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
  # To read consent, and to mint.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  # Markers, ledgers, targets and remote clusters' credentials. The policy tokenrotor-secrets narrows the writes.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  # To check a token that has its own audiences, and to prove it dead.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # For binding: Webhook, to derive the audience and to explain a missing right to attest.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [get, list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # For targets with a pushSecret.
  - apiGroups: [external-secrets.io]
    resources: [pushsecrets]
    verbs: [get, patch]
  # To keep a token alive while a running container holds it. Without this right, rotations go on and warn.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To restart the workloads that consent. The policy tokenrotor-workloads narrows the writes.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, patch]
{{- end }}
