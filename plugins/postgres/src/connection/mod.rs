//! Reaching a server: its address, and sessions whose errors tell an outage from a mistake.

mod address;
mod session;

pub use address::{Address, ConnectionOptions, take_parameter};
pub use session::{Session, Task, explain, failure};
