apiVersion: fission.io/v1
kind: Environment
metadata:
  name: php
spec:
  poolsize: 1
  runtime:
    image: ghcr.io/fission/php-env
  version: 3
