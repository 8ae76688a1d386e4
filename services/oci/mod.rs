//! Packs files as an OCI image, and pushes images to registries and reads them from there.

mod access;
mod pack;
mod registry;

pub(crate) use oci_client::Reference;

pub(crate) use self::{
    access::{Access, logins_in_pull_secret},
    pack::PackedImage,
    registry::{ImageConfig, RemoteImage, is_missing, push, read_config},
};

/// Parses a name such as `registry.example.com/team/code:1`. The first call is slow, since it compiles a large regex.
pub(crate) fn parse_reference(image: &str) -> anyhow::Result<Reference> {
    image.parse().map_err(|error| anyhow::anyhow!("{image:?} is no valid name of an image: {error}"))
}
