//! S3, Google Cloud Storage and Azure Blob as Pipeyard stores.
