//! Fission's objects as JSON, fit for a spec folder or an API server.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// A FunctionAlias of the function `f`.
pub fn alias(name: &str, mut spec: Value) -> Value {
    spec["functionName"] = "f".into();
    object("FunctionAlias", "default", name, spec)
}

/// A Function with its Package and Environment. Unless it is given a source, the probe runtime serves it.
#[derive(Clone)]
pub struct Function {
    pub namespace: String,
    pub name: String,
    environment: String,
    source: Option<String>,
    probe_code: Value,
    labels: Value,
    annotations: Value,
    spec: Value,
}

impl Function {
    pub fn new(name: &str) -> Self {
        let strategy = json!({"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}});
        Self {
            namespace: "default".into(),
            name: name.into(),
            environment: "probe".into(),
            source: None,
            probe_code: json!({"function": name, "version": 1}),
            labels: json!({}),
            annotations: json!({}),
            spec: json!({"InvokeStrategy": strategy}),
        }
    }

    /// A function that can serve only one request at a time.
    pub fn one_slot(name: &str) -> Self {
        Self::new(name).with("concurrency", 1)
    }

    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Sets the Environment's name. Its image is named after it, so `python` gets the built-in host.
    pub fn environment(self, environment: &str) -> Self {
        Self { environment: environment.into(), ..self }
    }

    pub fn source(self, source: &str) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Sets a field of the code that the probe loads; `probe_runtime.py` lists them.
    pub fn code(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.probe_code[field] = value.into();
        self
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels[name] = value.into();
        self
    }

    pub fn annotation(mut self, name: &str, value: &str) -> Self {
        self.annotations[name] = value.into();
        self
    }

    /// Sets a field of the Function's spec, by its dotted path.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.spec, |parent, field| &mut parent[field]) = value.into();
        self
    }

    /// The function's path under `/fission-function/`.
    pub fn path(&self) -> String {
        match self.namespace.as_str() {
            "default" => format!("/fission-function/{}", self.name),
            namespace => format!("/fission-function/{namespace}/{}", self.name),
        }
    }

    pub fn environment_object(&self) -> Value {
        let runtime = json!({"image": format!("ghcr.io/fission/{}-env", self.environment)});
        let spec = json!({"version": 3, "poolsize": 1, "runtime": runtime});
        object("Environment", &self.namespace, &self.environment, spec)
    }

    pub fn package_object(&self) -> Value {
        let source = self.source.clone().unwrap_or_else(|| self.probe_code.to_string());
        let deployment = json!({"type": "literal", "literal": BASE64_STANDARD.encode(source)});
        let spec = json!({"environment": self.reference(&self.environment), "deployment": deployment});
        let mut package = object("Package", &self.namespace, &self.name, spec);
        package["status"] = json!({"buildstatus": "succeeded"});
        package
    }

    pub fn function_object(&self) -> Value {
        let mut function = object("Function", &self.namespace, &self.name, self.spec.clone());
        function["metadata"]["labels"] = self.labels.clone();
        function["metadata"]["annotations"] = self.annotations.clone();
        function["spec"]["environment"] = self.reference(&self.environment);
        function["spec"]["package"]["packageref"] = self.reference(&self.name);
        function
    }

    fn reference(&self, name: &str) -> Value {
        json!({"namespace": self.namespace, "name": name})
    }
}

/// An HTTPTrigger, for GET and POST unless told otherwise.
pub struct Trigger {
    namespace: String,
    spec: Value,
}

impl Trigger {
    pub fn url(template: &str, function: &Function) -> Self {
        Self::to(function).with("relativeurl", template)
    }

    pub fn prefix(prefix: &str, function: &Function) -> Self {
        // Fission v1.27 refuses a trigger that lacks the other key.
        Self::to(function).with("prefix", prefix).with("relativeurl", "")
    }

    fn to(function: &Function) -> Self {
        let spec = json!({"functionref": {"type": "name", "name": function.name}, "methods": ["GET", "POST"]});
        Self { namespace: function.namespace.clone(), spec }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.spec[field] = value.into();
        self
    }

    pub fn object(&self, name: &str) -> Value {
        object("HTTPTrigger", &self.namespace, name, self.spec.clone())
    }
}
