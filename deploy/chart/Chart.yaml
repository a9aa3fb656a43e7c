apiVersion: v2
name: berth
description: A secondary Kubernetes scheduler that keeps quorums safe, starts gangs whole and says why a pod is pending
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
