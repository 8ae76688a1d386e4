//! The code and the specs that a new project or function starts with.

use serde_json::Value;
use uuid::Uuid;

use super::NewFunction;
use crate::catalog::Language;

const PYTHON: &str = r#"# `from flask import request` gives the request. A route's {id} is its header X-Fission-Params-Id.
# List dependencies in a requirements.txt in this folder.
def main() -> str:
    return "Hello from NAME!\n"
"#;
const FASTAPI: &str = r#"from fastapi import Request
from fastapi.responses import PlainTextResponse


# A route's {id} is the request's header X-Fission-Params-Id.
# List dependencies in a requirements.txt in this folder.
async def main(request: Request) -> PlainTextResponse:
    return PlainTextResponse("Hello from NAME!\n")
"#;
const NODE: &str = r#"// `context.request` is Express's request. A route's {id} is its header X-Fission-Params-Id.
module.exports = async (context) => {
  return { status: 200, body: "Hello from NAME!\n" };
};
"#;
const PACKAGE_JSON: &str = r#"{
  "private": true,
  "type": "commonjs",
  "dependencies": {}
}
"#;
const GO: &str = r#"package main

import (
	"fmt"
	"net/http"
)

// Handler answers each request. A route's {id} is the request's header X-Fission-Params-Id.
func Handler(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(w, "Hello from NAME!")
}
"#;
const GO_MOD: &str = "module example.com/NAME\n\ngo 1.19\n";
const PHP: &str = r#"<?php

// $context['request'] is a PSR-7 request. A route's {id} is its header X-Fission-Params-Id.
function handler(array $context): void
{
    $context['response']->getBody()->write("Hello from NAME!\n");
}
"#;
const SHELL: &str = r#"#!/bin/sh
# The request's body is on stdin, and its headers are in variables that begin with HTTP_.
echo "Hello from NAME!"
"#;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Template {
    Python,
    Fastapi,
    #[value(alias = "nodejs", alias = "javascript")]
    Node,
    Go,
    Php,
    #[value(alias = "binary")]
    Shell,
}

struct Parts {
    name: &'static str,
    language: Language,
    /// What the names of Fission's two images for the language begin with.
    image: &'static str,
    entry_point: &'static str,
    files: &'static [(&'static str, &'static str)],
}

impl Template {
    fn parts(self) -> Parts {
        let parts = |name, language, image, entry_point, files| Parts { name, language, image, entry_point, files };
        match self {
            Self::Python => parts("python", Language::Python, "python", "main.main", &[("main.py", PYTHON)][..]),
            Self::Fastapi => {
                parts("fastapi", Language::FastApi, "python-fastapi", "main.main", &[("main.py", FASTAPI)])
            }
            Self::Node => {
                parts("node", Language::Node, "node", "index", &[("index.js", NODE), ("package.json", PACKAGE_JSON)])
            }
            Self::Go => parts("go", Language::Go, "go", "Handler", &[("main.go", GO), ("go.mod", GO_MOD)]),
            Self::Php => parts("php", Language::Php, "php", "main.php::handler", &[("main.php", PHP)]),
            Self::Shell => parts("shell", Language::Binary, "binary", "main.sh", &[("main.sh", SHELL)]),
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.parts().name
    }

    pub(super) fn language(self) -> Language {
        self.parts().language
    }

    /// The names and texts of the files in a function's folder.
    pub(super) fn code(self, function: &str) -> impl Iterator<Item = (&'static str, String)> {
        self.parts().files.iter().map(move |(file, text)| (*file, text.replace("NAME", function)))
    }

    pub(super) fn environment(self, name: &str) -> String {
        let image = self.parts().image;
        format!(
            "\
apiVersion: fission.io/v1
kind: Environment
metadata: {{name: {name}}}
spec:
  version: 3
  poolsize: 1
  runtime: {{image: ghcr.io/fission/{image}-env}}
  builder: {{image: ghcr.io/fission/{image}-builder, command: build}}
"
        )
    }
}

pub(super) fn deployment_config(name: &str, uid: Uuid) -> String {
    let name = quoted(name);
    format!(
        "\
# `tapline deploy` and `fission spec apply` know this project's objects by the uid, so do not change it.
apiVersion: fission.io/v1
kind: DeploymentConfig
name: {name}
uid: {uid}
"
    )
}

/// The Package has a status because the CLI of Fission v1.22 refuses one without.
pub(super) fn function_specs(function: &NewFunction, environment: &str) -> String {
    let folder = &function.name;
    let name = quoted(folder);
    let environment = quoted(environment);
    let entry_point = quoted(function.template.parts().entry_point);
    let route = quoted(&function.route);
    let methods = function.methods.join(", ");
    format!(
        "\
kind: ArchiveUploadSpec
name: {name}
include: [\"{folder}/*\"]
exclude: [.env, .env.*, .venv, node_modules]
---
apiVersion: fission.io/v1
kind: Package
metadata: {{name: {name}}}
spec:
  environment: {{name: {environment}}}
  source: {{type: url, url: \"archive://{folder}\"}}
status: {{buildstatus: pending}}
---
apiVersion: fission.io/v1
kind: Function
metadata: {{name: {name}}}
spec:
  environment: {{name: {environment}}}
  package: {{packageref: {{name: {name}}}, functionName: {entry_point}}}
  InvokeStrategy: {{StrategyType: execution, ExecutionStrategy: {{ExecutorType: poolmgr}}}}
  functionTimeout: 60
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {{name: {name}}}
spec:
  relativeurl: {route}
  methods: [{methods}]
  functionref: {{type: name, name: {name}}}
"
    )
}

/// A JSON string is a YAML string too. Without quotes, a name such as `no` or `1e3` would not be text.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
