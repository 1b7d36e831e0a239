apiVersion: v2
name: tokenrotor
description: Rotates ServiceAccount tokens, revokes the old ones and records the proof
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
