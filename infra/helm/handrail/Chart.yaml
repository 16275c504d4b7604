apiVersion: v2
name: handrail
description: A self-hosted platform for coding agents, built on one durable log.
type: application
version: 0.1.0
appVersion: "0.1.0"
# The runtime's pods need user namespaces and an unmasked /proc. Kubernetes enables both by default
# from this version.
kubeVersion: ">=1.33.0-0"
