include:
- hello.sh
kind: ArchiveUploadSpec
name: hello-sh

---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello-shell
spec:
  deployment:
    type: url
    url: archive://hello-sh
  environment:
    name: shell
    namespace: ""
status:
  buildstatus: none

---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello-shell
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
      SpecializationTimeout: 120
    StrategyType: execution
  concurrency: 500
  environment:
    name: shell
    namespace: ""
  functionTimeout: 60
  idletimeout: 120
  package:
    packageref:
      name: hello-shell
      namespace: ""
  requestsPerPod: 1
