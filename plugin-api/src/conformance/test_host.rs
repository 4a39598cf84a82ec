//! A host for `cargo test`, where no Pipeyard is at hand.

use std::time::Duration;

use arrow_array::StringArray;
use serde_json::Value;

use crate::{
    DecodedMessages, EncodedMessages, Error, Format, FormatHandle, Host, HostServices, MessageDecoderHandle, Outage,
    Records, Result, SourceStart, State, StoreHandle,
    documents::{batch, json_column},
    raw::{Created, PluginHandle},
};

#[derive(Clone)]
pub struct TestHost(pub PluginHandle);

fn only_in_pipeyard<T>(what: &str) -> Result<T> {
    Err(Error::new(format!("{what} is not there in `cargo test`; use `pipeyard plugins check`")))
}

impl HostServices for TestHost {
    fn store(&self, url: &str, _: &Value) -> Result<StoreHandle> {
        only_in_pipeyard(&format!("the store of {url}"))
    }

    fn format(&self, name: &str, _: &Value) -> Result<FormatHandle> {
        if name == "json" {
            Ok(FormatHandle::new(PlainJson))
        } else {
            only_in_pipeyard(&format!("the format `{name}`"))
        }
    }

    fn create(&self, name: &str, options: &Value) -> Result<Created> {
        self.0.create(name, options, &Host::new(self.clone()))
    }

    fn claim_positions(&self, _: &[String]) -> Result<Option<State>> {
        Ok(None)
    }

    fn cancelled(&self) -> Result<bool> {
        Ok(false)
    }

    fn pause(&self, duration: &Duration) -> Result<()> {
        std::thread::sleep(*duration);
        Ok(())
    }

    fn back_off(&self, outage: &Outage) -> Result<()> {
        Err(Error::new(&outage.cause))
    }
}

/// Keeps each message whole, in one column, which is enough to compare runs.
struct PlainJson;

impl Format for PlainJson {
    fn decoder(&self, _: &SourceStart) -> Result<MessageDecoderHandle> {
        Ok(MessageDecoderHandle::stateless(|messages| {
            let texts = StringArray::from_iter_values(messages.iter().map(String::from_utf8_lossy));
            Ok(DecodedMessages { batches: vec![batch(vec![json_column("record", texts)])?], ..Default::default() })
        }))
    }

    fn encode(&self, records: &Records) -> Result<EncodedMessages> {
        let mut writer = arrow_json::LineDelimitedWriter::new(Vec::new());
        records.batches.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(EncodedMessages { messages: String::from_utf8(writer.into_inner())?.lines().collect(), bad: Vec::new() })
    }
}
