//! The `pipes` plugin: document iterators, fetchers and emitters over any store or record source, and a status file.
//! The components under Apache Tika's names only map their options onto those.

mod presets;
mod reporter;
mod rows;
mod store;

use pipeyard_plugin::{Definition, Shard, export_plugin};

export_plugin!(
    "pipes",
    [
        Definition::iterator::<store::StoreIterator>(),
        Definition::fetcher::<store::StoreFetcher>(),
        Definition::emitter::<store::StoreEmitter>(),
        Definition::iterator::<rows::SourceIterator>(),
        Definition::reporter::<reporter::StatusFile>(),
        Definition::preset::<presets::file_system::Iterator>(),
        Definition::preset::<presets::file_system::Fetcher>(),
        Definition::preset::<presets::file_system::Emitter>(),
        Definition::preset::<presets::s3::Iterator>(),
        Definition::preset::<presets::s3::Fetcher>(),
        Definition::preset::<presets::s3::Emitter>(),
        Definition::preset::<presets::gcs::Iterator>(),
        Definition::preset::<presets::gcs::Fetcher>(),
        Definition::preset::<presets::gcs::Emitter>(),
        Definition::preset::<presets::azure::Iterator>(),
        Definition::preset::<presets::azure::Fetcher>(),
        Definition::preset::<presets::azure::Emitter>(),
        Definition::preset::<presets::work_lists::Csv>(),
        Definition::preset::<presets::work_lists::Json>(),
    ]
);

/// Whether a document of this key is this process's to handle.
fn is_in_shard(key: &str, shard: Option<Shard>) -> bool {
    let hash = || pipeyard_tika::fingerprint(&[key.as_bytes()]);
    shard.is_none_or(|shard| hash() % u128::from(shard.count) == u128::from(shard.index))
}
