//! The JSON that users write, and where in their file each mistake stands.

mod document;
mod model;
mod settings;
mod syntax;
pub mod tika;

pub use document::Document;
pub use model::{ComponentSpec, DocumentSpec, Mistakes, Spec};
pub use settings::{Checkpoint, OnError, Policy, Retry, SpecFile};
