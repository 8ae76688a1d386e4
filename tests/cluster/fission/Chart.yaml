apiVersion: v2
name: stand-in
description: The names, labels and selectors of Fission's components, with none of their function
version: 0.1.0
