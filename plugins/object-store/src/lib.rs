//! S3, Google Cloud Storage and Azure Blob as Pipeyard stores. They differ only in how their client is configured.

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

// Parts and ranges are large and short-lived, and the system allocator would fault their pages in again each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

export_plugin!(
    "object-store",
    [
        Definition::store::<CloudStore<clouds::S3>>(),
        Definition::store::<CloudStore<clouds::Gcs>>(),
        Definition::store::<CloudStore<clouds::Azure>>(),
    ]
);
