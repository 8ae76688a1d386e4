# kubectl apply -f examples/kubernetes, then GET /hello on the router.
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
  namespace: default
spec:
  version: 3
  poolsize: 1
  runtime:
    image: ghcr.io/fission/python-env
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello
  namespace: default
spec:
  environment: {name: python, namespace: default}
  deployment:
    type: literal
    # def main():
    #     return "Hello from Kubernetes!\n"
    literal: ZGVmIG1haW4oKToKICAgIHJldHVybiAiSGVsbG8gZnJvbSBLdWJlcm5ldGVzIVxuIgo=
status:
  buildstatus: none
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
  namespace: default
spec:
  environment: {name: python, namespace: default}
  package:
    packageref: {name: hello, namespace: default}
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy: {ExecutorType: poolmgr}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
  namespace: default
spec:
  relativeurl: /hello
  methods: [GET]
  functionref: {type: name, name: hello}
