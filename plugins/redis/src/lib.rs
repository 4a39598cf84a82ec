//! Redis as a Pipeyard source and emitter.
