//! The JSON that users write, and where in their file each mistake stands.

mod document;
mod model;

pub use document::Document;
pub use model::{Checkpoint, ComponentSpec, OnError, Policy, Retry, Spec, SpecFile};
