//! Components that misbehave on purpose, for Pipeyard's tests.
