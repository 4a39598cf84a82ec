//! Writes records to a stream, a list or hashes, many commands at a time.

mod cells;
mod encoder;

use pipeyard_plugin::{Component, Context, Emitter, EmitterPlan, EmitterStart, Error, Host, Reject, Result, RunFacts};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::encoder::{Block, Encoder, Target};
use crate::connection::{Connection, Server, ServerOptions};

/// An outage repeats at most the commands of one trip.
const COMMANDS_A_TRIP: usize = 2000;

/// Writes each record to Redis as a stream entry, a list item or a hash.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    #[serde(flatten)]
    server: ServerOptions,
    /// Add each record to this stream, with a field for each column that is not null.
    #[schemars(length(min = 1))]
    stream: Option<String>,
    /// Trim the stream to about this many entries. Older ones are lost, whether or not anyone has read them.
    #[schemars(range(min = 1))]
    max_length: Option<u64>,
    /// Add each record to the end of this list, as one item.
    #[schemars(length(min = 1))]
    list: Option<String>,
    /// The format of a list's items: `json` (the default), `raw`, or any installed one.
    format: Option<String>,
    /// The format's own options, such as `omitNulls`.
    format_options: Option<Map<String, Value>>,
    /// Set the fields of the hash whose key is in this column. A null removes its field, and other fields stay.
    hash_key_column: Option<String>,
    /// Goes before each hash's key, as `user:` does.
    key_prefix: Option<String>,
}

impl Options {
    fn encoder(&self, host: &Host) -> Result<Encoder> {
        let target = match (&self.stream, &self.list, &self.hash_key_column) {
            (Some(stream), None, None) => {
                let trim = self.max_length.into_iter().flat_map(|most| ["MAXLEN".into(), "~".into(), most.to_string()]);
                Target::Stream(["XADD".into(), stream.clone()].into_iter().chain(trim).chain(["*".into()]).collect())
            }
            (None, Some(list), None) => Target::List(list.clone()),
            (None, None, Some(column)) => {
                Target::Hashes { key_column: column.clone(), prefix: self.key_prefix.clone().unwrap_or_default() }
            }
            _ => return Err(Error::option("stream", "give exactly one of `stream`, `list` and `hashKeyColumn`")),
        };
        for (name, is_stray, needs) in [
            ("maxLength", self.max_length.is_some() && self.stream.is_none(), "stream"),
            ("format", self.format.is_some() && self.list.is_none(), "list"),
            ("formatOptions", self.format_options.is_some() && self.list.is_none(), "list"),
            ("keyPrefix", self.key_prefix.is_some() && self.hash_key_column.is_none(), "hashKeyColumn"),
        ] {
            if is_stray {
                return Err(Error::option(name, format!("`{name}` only goes with `{needs}`")));
            }
        }
        let format = host.chosen_format(self.format.as_deref(), &self.format_options.clone().unwrap_or_default())?;
        Ok(Encoder { target, format })
    }

    fn location(&self, server: &Server) -> String {
        let target = match (&self.stream, &self.list) {
            (Some(stream), _) => format!("stream {stream}"),
            (_, Some(list)) => format!("list {list}"),
            _ => format!("hashes {}*", self.key_prefix.as_deref().unwrap_or_default()),
        };
        format!("{} {target}", server.location())
    }
}

pub struct RedisEmitter {
    server: Server,
    location: String,
    /// `None` after a failure, which may have left replies unread.
    connection: Option<Connection>,
    host: Host,
}

impl Component for RedisEmitter {
    const NAME: &str = "redis-emitter";
    const EXAMPLE: &str = r#"{"url": "redis://localhost", "stream": "orders"}"#;
    type Options = Options;
}

impl Emitter for RedisEmitter {
    type Encoder = Encoder;

    fn plan(options: &Options, _: &RunFacts, host: &Host) -> Result<EmitterPlan> {
        let location = options.location(&Server::new(&options.server)?);
        options.encoder(host)?;
        let commit_limit = Some("cannot take a write to Redis back".into());
        Ok(EmitterPlan { location, commit_limit, waits: true, ..Default::default() })
    }

    fn open(options: &Options, _: EmitterStart, host: &Host) -> Result<(Self, Encoder)> {
        let server = Server::new(&options.server)?;
        let location = options.location(&server);
        let connection = Some(server.connect().context(|| &location)?);
        Ok((Self { server, location, connection, host: host.clone() }, options.encoder(host)?))
    }

    /// Retries by itself, since the host cannot go back in a run that has no checkpoint.
    fn write(&mut self, block: Block) -> Result<Vec<Reject>> {
        let (mut done, mut refused) = (0, Vec::new());
        while done < block.sent.len() {
            self.host.clone().retry(|| self.trip(&block, &mut done, &mut refused).context(|| &self.location))?;
        }
        refused.dedup();
        let cause = "its key holds something other than a hash";
        Ok(refused.into_iter().map(|(batch, row)| Reject::row(&block.batches[batch], row, cause)).collect())
    }
}

impl RedisEmitter {
    /// Sends the next commands, and counts in `done` those that were answered.
    fn trip(&mut self, block: &Block, done: &mut usize, refused: &mut Vec<(usize, usize)>) -> Result<()> {
        let mut connection = self.connection.take().map_or_else(|| self.server.connect(), Ok)?;
        let end = block.sent.len().min(*done + COMMANDS_A_TRIP);
        let start_of = |command: usize| block.sent.get(command).map_or(block.commands.0.len(), |sent| sent.start);
        connection.send(&block.commands.0[start_of(*done)..start_of(end)])?;
        for sent in &block.sent[*done..end] {
            match (connection.reader.value()?, sent.row) {
                (reply, Some(row)) if reply.is_refusal("WRONGTYPE") => refused.push(row),
                (reply, _) => _ = reply.accepted()?,
            }
            *done += 1;
        }
        self.connection = Some(connection);
        Ok(())
    }
}
