//! Carries typed calls over the ABI. All of the SDK's `unsafe` is in this module.

mod arrow;
pub(crate) mod attach;
mod interface;
mod panic;
mod serve;

use pipeyard_abi::{Object, status};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use interface::interface;
pub use panic::install_panic_hook;
pub use serve::current_component;
pub(crate) use serve::{Serve, answer, serve, with_label};

use crate::{Error, ErrorKind, Result};

/// An object on either side of the boundary. The SDK's typed handles wrap it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Remote(#[serde(with = "attach::object")] pub(crate) Object);

impl Remote {
    pub(crate) fn call<R: DeserializeOwned>(&self, op: u32, request: &impl Serialize) -> Result<R> {
        let reply = self.0.call(op, attach::pack(request)?);
        match reply.status {
            status::OK => attach::unpack(reply.message),
            status::UNSUPPORTED => Err(Error::of(ErrorKind::Unsupported, format!("operation {op} is not supported"))),
            _ => Err(attach::unpack(reply.message)?),
        }
    }
}
