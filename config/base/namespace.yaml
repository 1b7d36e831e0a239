apiVersion: v1
kind: Namespace
metadata:
  name: tokenrotor-system
  labels:
    app.kubernetes.io/name: tokenrotor
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
