//! The control: the other cases differ from this one only by their mistake.

use tapline::contract::*;

pub fn meta(
    namespace: Namespace,
    name: Name,
    uid: Uid,
    version: ResourceVersion,
    generation: Generation,
) -> FunctionMeta {
    FunctionMeta::new(namespace, name, uid, version, generation)
}

pub async fn call(client: &Client, function: &FunctionMeta) -> Result<(), Error> {
    let lease = client.lease(function).await?;
    println!("{}", lease.address());
    Ok(())
}
