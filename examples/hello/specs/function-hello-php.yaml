include:
- hello.php
kind: ArchiveUploadSpec
name: hello-php

---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello-php
spec:
  deployment:
    type: url
    url: archive://hello-php
  environment:
    name: php
    namespace: ""
status:
  buildstatus: none

---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello-php
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
      SpecializationTimeout: 120
    StrategyType: execution
  concurrency: 500
  environment:
    name: php
    namespace: ""
  functionTimeout: 60
  idletimeout: 120
  package:
    functionName: hello.php::handler
    packageref:
      name: hello-php
      namespace: ""
  requestsPerPod: 1
