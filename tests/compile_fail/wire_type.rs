pub use tapline::contract::wire::pb::FunctionMeta;
