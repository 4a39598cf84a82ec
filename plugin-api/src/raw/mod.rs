//! The untyped objects that the host drives, and the adapters that make them of an author's types.
//! Only a host needs this module.

mod emitter;
mod plugin;
mod source;
mod transform;

pub use emitter::{Block, BlockHandle, EmitterHandle, EncodedBlock};
pub use plugin::{
    ComponentInfo, Created, Description, Kind, LogLine, Logger, LoggerHandle, Manifest, PluginHandle, open_plugin,
};
pub use source::{ChunkHandle, Opened, SourceHandle};
pub use transform::{Applied, TransformHandle, TurnHandle};

pub(crate) use emitter::ErasedEmitter;
pub(crate) use source::ErasedSource;
pub(crate) use transform::{ErasedStateful, ErasedTransform};

pub use crate::wire::{current_component, install_panic_hook};
use crate::{Error, Result};

fn opened<T>(slot: Option<T>) -> Result<T> {
    slot.ok_or_else(|| Error::new("the host used a component that is not open, or a piece of work twice"))
}
