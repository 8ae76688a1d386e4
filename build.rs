//! Compiles `proto/` with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    // With source info, `grpcurl describe` shows the comments.
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(["tapline/v1/executor.proto", "tapline/v1/admin.proto", "tapline/v1/queue.proto"])?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptor.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .codec_path("crate::contract::wire::SmallBuffers")
        .disable_comments([".", "tapline.v1.Executor.Lease"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
