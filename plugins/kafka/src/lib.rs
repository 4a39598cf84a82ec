//! Kafka as a Pipeyard source and emitter.
