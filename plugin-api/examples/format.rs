//! A Pipeyard message format, for Kafka, Redis and HTTP: `"format": "acme"`.

use pipeyard_plugin::{
    DecodedMessages, EncodedMessages, Format, FormatComponent, MessageDecoderHandle, SourceStart,
    arrow_array::{Int64Array, cast::AsArray, types::Int64Type},
    prelude::*,
};

/// Each message is one big-endian 64-bit integer, in the column `n`.
#[derive(Deserialize, JsonSchema)]
struct Acme {}

impl Component for Acme {
    const NAME: &str = "acme-format";
    type Options = Self;
}

impl FormatComponent for Acme {
    fn new(options: Self, _: &Host) -> Result<Self> {
        Ok(options)
    }
}

impl Format for Acme {
    fn decoder(&self, _: &SourceStart) -> Result<MessageDecoderHandle> {
        Ok(MessageDecoderHandle::stateless(|messages| {
            let (mut numbers, mut bad) = (Vec::new(), Vec::new());
            for (index, message) in messages.iter().enumerate() {
                match message.try_into() {
                    Ok(bytes) => numbers.push(i64::from_be_bytes(bytes)),
                    Err(_) => bad.push((index, "it is not 8 bytes long".into())),
                }
            }
            let batches = vec![batch(vec![column("n", Int64Array::from(numbers))])?];
            Ok(DecodedMessages { batches, bad, ..Default::default() })
        }))
    }

    fn encode(&self, records: &Records) -> Result<EncodedMessages> {
        let mut numbers = Vec::new();
        for batch in &records.batches {
            let column = batch.column_by_name("n").and_then(|n| n.as_primitive_opt::<Int64Type>());
            numbers.extend(column.ok_or(Error::new("the records need an int64 column `n`"))?);
        }
        let nulls = numbers.iter().enumerate().filter(|(_, n)| n.is_none());
        let bad = nulls.map(|(row, _)| (row, "`n` is null".into())).collect();
        let messages = numbers.into_iter().flatten().map(i64::to_be_bytes).collect();
        Ok(EncodedMessages { messages, bad })
    }
}

export_plugin!("acme", [Definition::format::<Acme>()]);

#[test]
fn conforms() {
    pipeyard_plugin::conformance::assert_conforms(plugin, "{}");
}
