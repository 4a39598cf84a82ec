//! Which columns a stream's fields are, learnt in stream order so that threads and timing change nothing.

use std::{collections::BTreeMap, sync::Arc};

use arrow_schema::{DataType, Field};
use foldhash::{HashMap, HashSet};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use pipeyard_codec::scalar::{ScalarColumn, parse_field};
use pipeyard_plugin::{Changes, Error, Result, SourceStart, TYPES_KEY, Typing};
use serde::{Deserialize, Serialize};

use super::{
    Options,
    entries::{Entries, Entry},
};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A field as saved state holds it. One that an entry has twice is there twice.
#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    /// Percent-encoded, since a name is any bytes.
    field: String,
    binary: bool,
}

#[derive(Clone, Default)]
pub struct Columns {
    pub id_column: Option<String>,
    pub fields: Vec<Field>,
    /// For each name, the column of its first, second and further use in one entry.
    by_name: HashMap<Vec<u8>, Vec<usize>>,
    /// Why a field may have no column.
    pub limit: String,
    pub max_record_bytes: usize,
}

impl Columns {
    /// Finds the column of each of an entry's fields.
    pub fn place(&self, entries: &Entries, entry: &Entry, places: &mut Vec<Option<usize>>) {
        places.clear();
        let mut uses: HashMap<usize, usize> = HashMap::default();
        for (name, _) in entries.fields(entry) {
            places.push(self.by_name.get(&entries.reply[name]).and_then(|columns| {
                let earlier = uses.entry(columns[0]).and_modify(|count| *count += 1).or_default();
                columns.get(*earlier).copied()
            }));
        }
    }
}

pub fn declared(schema: &BTreeMap<String, String>) -> Result<BTreeMap<String, Field>> {
    let field = |(name, spelling): (&String, &String)| {
        let field = match spelling.eq_ignore_ascii_case("binary") {
            true => Field::new(name, DataType::Binary, true),
            false => parse_field(name, spelling).map_err(|error| Error::option("schema", error))?,
        };
        if *field.data_type() != DataType::Binary && ScalarColumn::new(field.data_type()).is_none() {
            return Err(Error::option("schema", format!("column `{name}`: a field is no `{spelling}`; use `json`")));
        }
        Ok((name.clone(), field))
    };
    schema.iter().map(field).collect()
}

pub struct Survey {
    pub columns: Arc<Columns>,
    /// The input must be read again, since earlier batches lacked something.
    pub widened: bool,
    seen: Vec<Seen>,
    names: HashSet<String>,
    declared: BTreeMap<String, Field>,
    typing: Typing,
    max_columns: usize,
    /// No chunk has been cut since the source was opened.
    is_first: bool,
}

impl Survey {
    pub fn new(options: &Options, start: &SourceStart) -> Result<Self> {
        let limit = match start.typing {
            Typing::Fixed => "this run cannot add one: name the field in `schema`".into(),
            _ => format!("there are {} already, which is the `maxColumns`", options.max_columns),
        };
        let (id_column, max_record_bytes) = (options.id_column.clone(), options.max_record_bytes);
        let mut survey = Self {
            names: id_column.iter().cloned().collect(),
            columns: Arc::new(Columns { id_column, limit, max_record_bytes, ..Columns::default() }),
            widened: start.typing == Typing::Survey,
            seen: Vec::new(),
            declared: declared(&options.schema)?,
            typing: start.typing,
            max_columns: options.max_columns,
            is_first: true,
        };
        for Seen { field, binary } in start.state.get::<Vec<Seen>>(TYPES_KEY)?.unwrap_or_default() {
            let column = survey.add(&percent_decode_str(&field).collect::<Vec<u8>>());
            if binary {
                survey.make_binary(column);
            }
        }
        Ok(survey)
    }

    pub fn owes_columns(&self) -> bool {
        self.is_first && !self.declared.is_empty()
    }

    /// Adds what these entries need, as far as the typing allows, and gives the change to the saved types.
    pub fn observe(&mut self, entries: &Entries) -> Result<Changes> {
        let (known, is_first) = (self.seen.len(), std::mem::take(&mut self.is_first));
        let may_widen = matches!(self.typing, Typing::Widen | Typing::Survey);
        let may_add = self.typing != Typing::Fixed || (is_first && known == 0);
        // The framing is ASCII, so this holds for every value or must be asked of each.
        let is_text = str::from_utf8(&entries.reply).is_ok();
        let (mut places, mut changed) = (Vec::new(), false);
        for alike in entries.list.chunk_by(|a, b| a.shape == b.shape) {
            self.columns.place(entries, &alike[0], &mut places);
            let missing = places.iter().filter(|place| place.is_none()).count();
            if missing > 0 && may_add && self.seen.len() + missing <= self.max_columns {
                for (place, (name, _)) in places.iter_mut().zip(entries.fields(&alike[0])) {
                    place.get_or_insert_with(|| self.add(&entries.reply[name]));
                }
                changed = true;
            }
            for entry in alike.iter().filter(|_| !is_text) {
                for (place, (_, value)) in places.iter().zip(entries.fields(entry)) {
                    if let Some(column) =
                        place.filter(|&column| (may_widen || column >= known) && !self.seen[column].binary)
                        && str::from_utf8(&entries.reply[value]).is_err()
                    {
                        changed |= self.make_binary(column);
                    }
                }
            }
        }
        if is_first {
            let unseen: Vec<String> =
                self.declared.keys().filter(|name| !self.names.contains(*name)).cloned().collect();
            unseen.iter().for_each(|name| _ = self.add(name.as_bytes()));
        }
        self.widened |= changed && may_widen && (known > 0 || !is_first);
        let mut changes = Changes::default();
        if changed || is_first {
            changes.set(TYPES_KEY, &self.seen)?;
        }
        Ok(changes)
    }

    fn add(&mut self, field: &[u8]) -> usize {
        let escaped = percent_encode(field, ESCAPED).to_string();
        let plain = str::from_utf8(field).unwrap_or(&escaped);
        let columns = Arc::make_mut(&mut self.columns);
        let uses = columns.by_name.entry(field.into()).or_default();
        let numbered = |number: usize| if number == 1 { plain.into() } else { format!("{plain}_{number}") };
        let name = (uses.len() + 1..).map(numbered).find(|name| self.names.insert(name.clone())).unwrap_or_default();
        uses.push(self.seen.len());
        columns
            .fields
            .push(self.declared.get(&name).cloned().unwrap_or_else(|| Field::new(name, DataType::Utf8, true)));
        self.seen.push(Seen { field: escaped, binary: false });
        self.seen.len() - 1
    }

    /// Does nothing to a column whose type the user has given.
    fn make_binary(&mut self, column: usize) -> bool {
        let is_inferred = !self.declared.contains_key(self.columns.fields[column].name());
        if is_inferred {
            self.seen[column].binary = true;
            Arc::make_mut(&mut self.columns).fields[column].set_data_type(DataType::Binary);
        }
        is_inferred
    }
}
