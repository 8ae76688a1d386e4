apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: greet
spec:
  functionref:
    name: greet
    type: name
  methods:
  - GET
  relativeurl: /greet/{name}
