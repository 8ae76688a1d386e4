apiVersion: fission.io/v1
kind: Environment
metadata:
  name: node
spec:
  poolsize: 1
  runtime:
    image: ghcr.io/fission/node-env
  version: 3
