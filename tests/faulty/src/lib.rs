//! Components that are wrong on purpose.

mod nonconforming;
mod parser;

use nonconforming::*;
use pipeyard_plugin::{Definition, export_plugin};

export_plugin!(
    "faulty",
    [
        Definition::parser::<parser::UnrulyParser>(),
        Definition::record_source::<Faulty<BAD_NAME>>(),
        Definition::record_source::<Faulty<BAD_EXAMPLE>>(),
        Definition::record_source::<Faulty<BAD_BATCH>>(),
        Definition::record_source::<Faulty<FORGETFUL>>(),
        Definition::record_source::<Faulty<DEAF>>(),
        Definition::transform::<Lenient>(),
        Definition::emitter::<Appender<true>>(),
        Definition::emitter::<Appender<false>>(),
    ]
);
