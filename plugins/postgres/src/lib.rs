//! PostgreSQL as a Pipeyard source and emitter.
