use tapline::contract::*;

pub fn meta(
    namespace: Namespace,
    name: Name,
    uid: Uid,
    version: ResourceVersion,
    generation: Generation,
) -> FunctionMeta {
    FunctionMeta::new(name, namespace, uid, version, generation)
}
