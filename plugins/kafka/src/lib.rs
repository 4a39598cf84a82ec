//! Kafka as a Pipeyard source and emitter.

mod client;
mod emitter;
mod native;
mod options;
mod positions;
mod source;
mod tika;

use pipeyard_plugin::{Definition, export_plugin};

export_plugin!(
    "kafka",
    [
        Definition::source::<source::KafkaSource>().for_schemes(&["kafka"], options::implied_source),
        Definition::iterator::<source::KafkaIterator>(),
        Definition::emitter::<emitter::KafkaEmitter>().for_schemes(&["kafka"], options::implied_emitter),
    ]
);
