apiVersion: v2
name: stand-in
description: The names, labels and selectors of Fission's router and executor, with none of their function
version: 0.1.0
