apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello-python
spec:
  functionref:
    name: hello-python
    type: name
  methods:
  - GET
  relativeurl: /python
