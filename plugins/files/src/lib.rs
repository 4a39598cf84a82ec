//! Pipeyard's local store, file sources and file emitters.
