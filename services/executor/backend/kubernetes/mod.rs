//! Pods on Kubernetes.

mod template;
