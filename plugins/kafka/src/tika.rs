//! Options that Apache Tika's Kafka components take for their Java client.

use std::sync::Once;

use pipeyard_plugin::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// A struct of options that are accepted, and named once as having no effect.
macro_rules! without_effect {
    ($name:ident: $($field:ident = $option:literal),* $(,)?) => {
        #[derive(Deserialize, JsonSchema)]
        pub struct $name {
            $(
                /// From Apache Tika. It has no effect.
                #[serde(rename = $option)]
                $field: Option<Value>,
            )*
        }

        impl $name {
            pub fn report(&self) {
                static REPORTED: Once = Once::new();
                let given: Vec<&str> = [$(self.$field.as_ref().map(|_| $option)),*].into_iter().flatten().collect();
                if !given.is_empty() {
                    let given = given.join("`, `");
                    REPORTED.call_once(|| log::warn!("options for a Java Kafka client have no effect: `{given}`"));
                }
            }
        }
    };
}

without_effect!(ConsumerTuning: poll = "pollDelayMs", rebalance = "groupInitialRebalanceDelayMs");

without_effect!(
    ProducerTuning: acks = "acks",
    batch = "batchSize",
    buffer = "bufferMemory",
    idle = "connectionsMaxIdleMs",
    delivery = "deliveryTimeoutMs",
    idempotence = "enableIdempotence",
    linger = "lingerMs",
    block = "maxBlockMs",
    in_flight = "maxInFlightRequestsPerConnection",
    request_size = "maxRequestSize",
    metadata = "metadataMaxAgeMs",
    request = "requestTimeoutMs",
    retries = "retries",
    backoff = "retryBackoffMs",
    transaction = "transactionTimeoutMs",
);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Serializers {
    /// From Apache Tika. Only Kafka's classes for strings are accepted.
    key_serializer: Option<String>,
    /// From Apache Tika. Only Kafka's classes for strings are accepted.
    value_serializer: Option<String>,
}

impl Serializers {
    pub fn check(&self) -> Result<()> {
        for (option, class) in [("keySerializer", &self.key_serializer), ("valueSerializer", &self.value_serializer)] {
            if class.as_ref().is_some_and(|class| !class.starts_with("org.apache.kafka.common.serialization.String")) {
                return Err(Error::option(option, "Java classes cannot run here: keys and values are UTF-8 text"));
            }
        }
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProducerSettings {
    /// From Apache Tika: the property `client.id`.
    client_id: Option<String>,
    /// From Apache Tika: the same as `compression`.
    compression_type: Option<String>,
    #[serde(flatten)]
    serializers: Serializers,
    #[serde(flatten)]
    tuning: ProducerTuning,
}

impl ProducerSettings {
    pub fn check(&self) -> Result<()> {
        self.tuning.report();
        self.serializers.check()
    }

    pub fn properties(&self) -> Vec<(&str, &str)> {
        let settings = [("client.id", &self.client_id), ("compression.type", &self.compression_type)];
        settings.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
    }
}
