use tapline::contract::*;

pub fn meta() -> FunctionMeta {
    Default::default()
}
