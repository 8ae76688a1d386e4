apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello-node
spec:
  functionref:
    name: hello-node
    type: name
  methods:
  - GET
  relativeurl: /node
