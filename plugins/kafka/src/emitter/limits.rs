//! What a topic refuses. A broker turns down a whole batch for one such message, and a transaction with it, so these
//! messages must be found before they are sent.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use pipeyard_plugin::{ErrorKind, Result};
use rdkafka::{
    admin::{AdminClient, AdminOptions, ResourceSpecifier},
    error::KafkaError,
};

use crate::{
    client::{self, Listener, REQUEST_TIMEOUT, failure},
    options::Cluster,
};

/// Just under a broker's own default.
const ASSUMED_BATCH_BYTES: usize = 1_000_000;
/// The most that a batch of one message adds to its key and value.
const FRAMING_BYTES: usize = 80;

#[derive(Clone, Copy)]
pub struct Limits {
    pub batch_bytes: usize,
    needs_keys: bool,
    /// The topic told them.
    pub are_known: bool,
}

impl Limits {
    pub fn of(cluster: &Cluster, topic: &str) -> Result<Self> {
        let admin: AdminClient<Listener> = client::create(&cluster.config(&[]))?;
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let answer = wait_for(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        let settings = answer.and_then(|mut answers| answers.pop().transpose().map_err(KafkaError::AdminOp));
        let settings =
            match settings.map_err(|error| failure(&format!("cannot read the settings of `{topic}`"), &error)) {
                Ok(settings) => settings,
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                // The right to write does not include the right to read them.
                Err(_) => None,
            };
        let setting = |name| settings.as_ref()?.get(name)?.value.as_deref();
        let own = setting("max.message.bytes").and_then(|bytes| bytes.parse::<usize>().ok());
        let batch_bytes =
            own.into_iter().chain(cluster.number("message.max.bytes")).min().unwrap_or(ASSUMED_BATCH_BYTES);
        let needs_keys = setting("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
        Ok(Self { batch_bytes: batch_bytes.min(1_000_000_000), needs_keys, are_known: own.is_some() })
    }

    pub fn refusal(&self, key: Option<&[u8]>, value: &[u8]) -> Option<String> {
        let (bytes, most) = (key.map_or(0, <[u8]>::len) + value.len(), self.batch_bytes.saturating_sub(FRAMING_BYTES));
        if bytes > most {
            return Some(format!(
                "the message is too large: it has {bytes} bytes, and the topic takes {most}; raise its `max.message.bytes`"
            ));
        }
        (self.needs_keys && key.is_none())
            .then(|| "the topic is compacted, so each message needs a key: name a `keyColumn` that has no nulls".into())
    }
}

/// The client's own thread does the work, and its request times out.
fn wait_for<T>(answer: impl Future<Output = T>) -> T {
    let mut answer = pin!(answer);
    loop {
        match answer.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => return answer,
            Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}
