use tapline::contract::*;

pub fn meta(
    namespace: Namespace,
    name: Name,
    uid: Uid,
    version: ResourceVersion,
    generation: Generation,
) -> FunctionMeta {
    FunctionMeta::new(namespace, name, version, uid, generation)
}
