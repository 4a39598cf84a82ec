//! S3, Google Cloud Storage and Azure Blob as Pipeyard stores. They differ only in how their client is configured.
//!
//! This library keeps the system allocator: mimalloc holds on to freed ranges, which raises the peak.

mod address;
mod bucket;
mod clouds;
mod failure;
mod reading;
mod request;
mod staging;
mod store;
mod transport;

use pipeyard_plugin::{Definition, export_plugin};

use crate::store::CloudStore;

export_plugin!(
    "object-store",
    [
        Definition::store::<CloudStore<clouds::S3>>(),
        Definition::store::<CloudStore<clouds::Gcs>>(),
        Definition::store::<CloudStore<clouds::Azure>>(),
    ]
);
