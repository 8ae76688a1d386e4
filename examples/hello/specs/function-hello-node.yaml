include:
- hello.js
kind: ArchiveUploadSpec
name: hello-js

---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello-node
spec:
  deployment:
    type: url
    url: archive://hello-js
  environment:
    name: node
    namespace: ""
status:
  buildstatus: none

---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello-node
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
      SpecializationTimeout: 120
    StrategyType: execution
  concurrency: 500
  environment:
    name: node
    namespace: ""
  functionTimeout: 60
  idletimeout: 120
  package:
    packageref:
      name: hello-node
      namespace: ""
  requestsPerPod: 1
