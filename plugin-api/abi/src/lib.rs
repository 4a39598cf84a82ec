//! The stable binary interface between Pipeyard and its plugins.
