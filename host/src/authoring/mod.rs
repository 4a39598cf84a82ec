//! For plugin authors: scaffolding, checking and installing.

mod check;
mod install;
mod scaffold;

pub use check::check;
pub use install::install;
pub use scaffold::{Template, scaffold};
