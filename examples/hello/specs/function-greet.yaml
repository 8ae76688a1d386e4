include:
- greet.js
kind: ArchiveUploadSpec
name: greet-js

---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: greet
spec:
  deployment:
    type: url
    url: archive://greet-js
  environment:
    name: node
    namespace: ""
status:
  buildstatus: none

---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: greet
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
      name: greet
      namespace: ""
  requestsPerPod: 1
