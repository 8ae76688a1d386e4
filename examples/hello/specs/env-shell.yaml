apiVersion: fission.io/v1
kind: Environment
metadata:
  name: shell
spec:
  poolsize: 1
  runtime:
    image: ghcr.io/fission/binary-env
  version: 3
