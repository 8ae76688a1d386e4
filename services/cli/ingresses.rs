//! The executor's flags for Ingresses.

use clap::Args;
use glob::Pattern;

use super::flags::{Expected, boolean};
use crate::{executor::backend::kubernetes::IngressSettings, kubernetes::Installation};

#[derive(Args)]
#[command(next_help_heading = "Ingresses")]
pub(super) struct Ingresses {
    /// Keep an Ingress for each trigger with createingress
    #[arg(long = "ingresses", env = "TAPLINE_INGRESSES", value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub are_wanted: bool,
    /// The Service and port that Ingresses point at: the router's, in the executor's own namespace
    #[arg(long, env = "TAPLINE_INGRESS_SERVICE", value_name = "NAME:PORT", default_value = "tapline-router:80", value_parser = service)]
    ingress_service: (String, u16),
    /// Globs for the annotations that a trigger may put on its Ingress; empty for none
    #[arg(long, env = "TAPLINE_INGRESS_ANNOTATIONS", value_name = "GLOB,GLOB")]
    #[arg(default_value = "*", value_delimiter = ',')]
    ingress_annotations: Vec<Pattern>,
    /// Globs for the TLS Secrets that a trigger may name; empty for none
    #[arg(long, env = "TAPLINE_INGRESS_TLS_SECRETS", value_name = "GLOB,GLOB")]
    #[arg(default_value = "*", value_delimiter = ',')]
    ingress_tls_secrets: Vec<Pattern>,
}

impl Ingresses {
    pub fn settings(&self, installation: Installation) -> Option<IngressSettings> {
        self.are_wanted.then(|| IngressSettings {
            installation,
            service: self.ingress_service.clone(),
            annotations: self.ingress_annotations.clone(),
            tls_secrets: self.ingress_tls_secrets.clone(),
        })
    }
}

fn service(text: &str) -> Result<(String, u16), Expected> {
    let (name, port) = text.split_once(':').ok_or(Expected("NAME:PORT"))?;
    let port = port.parse().ok().filter(|port| *port > 0).ok_or(Expected("a port from 1 to 65535"))?;
    Ok((super::pods::dns_label(name)?, port))
}
