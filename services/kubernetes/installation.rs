//! Identifies one installation of Tapline, and names the objects that it creates.

use super::labels::{self, EXECUTOR_NAMESPACE, FORMAT, FORMAT_VERSION, INSTANCE, Labels, object_name};
use crate::contract::{Key, Namespace};

/// Leaves enough of a name's 63 bytes for the hash, and for the two suffixes of a ReplicaSet's pod.
const MAX_PREFIX_BYTES: usize = 33;

/// An installation sees only the objects that are labelled with both its name and its executor's namespace.
#[derive(Clone)]
pub(crate) struct Installation {
    pub instance: String,
    pub namespace: Namespace,
}

impl Installation {
    pub fn selector(&self) -> String {
        format!("{INSTANCE}={},{EXECUTOR_NAMESPACE}={}", self.instance, self.namespace)
    }

    pub fn labels(&self) -> Labels {
        let Self { instance, namespace } = self;
        labels::from_pairs([(INSTANCE, instance), (EXECUTOR_NAMESPACE, namespace.as_str()), (FORMAT, FORMAT_VERSION)])
    }

    /// The name of an Environment's Deployment, and the value of its `POOL` label.
    pub fn pool_name(&self, environment: &Key) -> String {
        let identity = format!("{} {} {environment}", self.namespace, self.instance);
        object_name(&format!("{}-{}", self.instance, environment.name), MAX_PREFIX_BYTES, &identity)
    }

    /// The name of a replicated function's objects, and the value of their `REPLICAS` label. It starts with a letter,
    /// as a Service's name must.
    pub fn replicas_name(&self, function: &Key) -> String {
        let identity = format!("{} {} function {function}", self.namespace, self.instance);
        object_name(&format!("fn-{}-{}", self.instance, function.name), MAX_PREFIX_BYTES, &identity)
    }
}
