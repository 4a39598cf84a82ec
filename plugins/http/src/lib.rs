//! HTTP as a Pipeyard source, emitter and store.
