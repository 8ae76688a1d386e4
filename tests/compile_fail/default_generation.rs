use tapline::contract::*;

pub fn meta(namespace: Namespace, name: Name, uid: Uid, version: ResourceVersion) -> FunctionMeta {
    FunctionMeta::new(namespace, name, uid, version, Default::default())
}
