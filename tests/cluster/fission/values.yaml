# Stands for a new version: it changes every object.
revision: first
namespaces: default
routerPort: 8888
routerKind: Deployment
# Adds objects that only some values bring out of Fission's chart, and that the test cluster would refuse.
extras: false
