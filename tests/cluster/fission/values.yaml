# Stands for a new version: it changes every object.
revision: first
namespaces: default
