include:
- hello.py
kind: ArchiveUploadSpec
name: hello-py

---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello-python
spec:
  deployment:
    type: url
    url: archive://hello-py
  environment:
    name: python
    namespace: ""
status:
  buildstatus: none

---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello-python
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
      SpecializationTimeout: 120
    StrategyType: execution
  concurrency: 500
  environment:
    name: python
    namespace: ""
  functionTimeout: 60
  idletimeout: 120
  package:
    functionName: hello.main
    packageref:
      name: hello-python
      namespace: ""
  requestsPerPod: 1
