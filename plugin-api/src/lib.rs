//! The safe SDK for writing Pipeyard plugins.
