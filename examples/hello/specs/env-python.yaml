apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
spec:
  poolsize: 1
  runtime:
    image: ghcr.io/fission/python-env
  version: 3
