apiVersion: v2
name: tapline
description: A router and executor for Fission functions
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
keywords: [fission, serverless, functions]
