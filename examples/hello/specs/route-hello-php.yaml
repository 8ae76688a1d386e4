apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello-php
spec:
  functionref:
    name: hello-php
    type: name
  methods:
  - GET
  relativeurl: /php
