use tapline::contract::*;

pub async fn call(client: &Client, function: &FunctionMeta) -> Result<(), Error> {
    client.lease(function).await?;
    Ok(())
}
