# Marks this folder as a Fission project. `fission spec apply` finds what it created by the uid, so keep it.
apiVersion: fission.io/v1
kind: DeploymentConfig
name: hello
uid: ee8c3e09-386c-4f86-a6b9-57746ad58257
