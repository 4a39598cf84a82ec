//! Components for trying things out: records from the spec, made-up records, and a place for none.

mod generator;
mod inline;
mod null;

pub use generator::GeneratorSource;
pub use inline::InlineSource;
pub use null::NullEmitter;
