//! What Pipeyard's network plugins share: TLS settings and an HTTP client.
