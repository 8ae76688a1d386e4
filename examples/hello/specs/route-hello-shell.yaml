apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello-shell
spec:
  functionref:
    name: hello-shell
    type: name
  methods:
  - GET
  relativeurl: /shell
