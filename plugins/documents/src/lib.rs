//! Text and metadata from documents, for Pipeyard.
