//! Seeded comparisons with `serde_json`, at any chunk size.

use fastrand::Rng;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::json;

use super::*;
use crate::JsonReadOptions;

const KEYS: [&str; 8] = [
    "a",
    "b",
    "ab",
    "",
    "é",
    r"q\u0022",
    "a key of over sixteen bytes",
    "a key of over sixteen bytes, and over thirty-two",
];
const TEXT: [&str; 12] = [
    "x",
    " ",
    "plain text of some length",
    "é",
    "😀",
    r"\n",
    r"\\",
    r#"\""#,
    r"\u00E9",
    r"\ud83d\ude00",
    r"\u0000",
    "}],{",
];
const NUMBERS: [&str; 12] = [
    "-0",
    "2.0",
    "1.50",
    "1e3",
    "-2.5E-7",
    "0.10000000000000001",
    "9007199254740993",
    "-9223372036854775808",
    "18446744073709551615",
    "123456789012345678901234567890",
    "10000000000000000000000000000000000000000",
    "1e999",
];

/// Writes records whose fields mostly keep their kind and order, as real ones do.
struct Generator {
    rng: Rng,
    spaces: &'static [&'static str],
    /// One choice in this many is a surprise.
    calm: u32,
    shape: u64,
}

impl Generator {
    fn new(seed: u64, multi_line: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let styles: [&[&str]; 4] = [&[""], &[" "], &["", " ", "\t\r "], &["", "\n", "\n                    "]];
        let spaces = styles[rng.usize(..3 + usize::from(multi_line))];
        Self { spaces, calm: [4, 30, 300][rng.usize(..3)], shape: rng.u64(..), rng }
    }

    fn surprise(&mut self) -> bool {
        self.rng.u32(..self.calm) == 0
    }

    fn space(&mut self) -> &'static str {
        self.spaces[self.rng.usize(..self.spaces.len())]
    }

    fn record(&mut self) -> String {
        self.object(self.shape, 0)
    }

    fn object(&mut self, shape: u64, depth: u32) -> String {
        let mut keys: Vec<_> = (0..KEYS.len()).filter(|key| depth == 0 || (shape >> (2 * key)) & 3 == 0).collect();
        if self.surprise() {
            self.rng.shuffle(&mut keys);
            keys.push(self.rng.usize(..KEYS.len()));
            keys = keys.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        }
        keys.retain(|_| self.rng.u8(..5) > 0);
        let members = keys.into_iter().map(|key| {
            let value = self.value(Rng::with_seed(shape ^ key as u64).u64(..), depth + 1);
            format!("{}\"{}\"{}:{}{value}{}", self.space(), KEYS[key], self.space(), self.space(), self.space())
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }

    fn value(&mut self, shape: u64, depth: u32) -> String {
        let kind = if self.surprise() { self.rng.u64(..) } else { shape >> 32 };
        match kind % if depth < 4 { 9 } else { 6 } {
            _ if self.rng.u8(..10) == 0 => "null".into(),
            0 => self.rng.bool().to_string(),
            1..=3 if self.surprise() => NUMBERS[self.rng.usize(..NUMBERS.len())].into(),
            1 | 2 => (self.rng.i64(..) >> self.rng.u8(12..64)).to_string(),
            3 => (self.rng.f64() * 1000.0).to_string(),
            4 | 5 => {
                let pieces = (0..self.rng.u8(..5)).map(|_| TEXT[self.rng.usize(..TEXT.len())]);
                format!("\"{}\"", pieces.collect::<String>())
            }
            6 => {
                let shape = Rng::with_seed(shape).u64(..);
                let items = (0..self.rng.u8(..4)).map(|_| format!("{}{}", self.space(), self.value(shape, depth + 1)));
                format!("[{}]", items.collect::<Vec<_>>().join(","))
            }
            _ => self.object(shape, depth),
        }
    }

    fn mutate(&mut self, text: &mut Vec<u8>) {
        const BYTES: &[u8] = b"{}[]\",:\\ \t\r-+.0019eEabudnt\x00\x1f\x7f\x80\xc3\xff";
        let at = self.rng.usize(..text.len());
        let byte = BYTES[self.rng.usize(..BYTES.len())];
        match self.rng.u8(..8) {
            0 => text.truncate(at + 1),
            1 | 2 if text.len() > 1 => drop(text.remove(at)),
            3 | 4 => text.insert(at, byte),
            5 => {
                let brace = text[..at].iter().rposition(|byte| *byte == b'{').map_or(0, |brace| brace + 1);
                text.splice(brace..brace, *b"\"\\u0061\":0.5,");
            }
            _ => text[at] = byte,
        }
    }

    /// A third of them are damaged.
    fn records(&mut self, damaged: bool) -> Vec<Vec<u8>> {
        let record = |_| {
            let mut record = self.record().into_bytes();
            if damaged && self.rng.u8(..3) == 0 {
                self.mutate(&mut record);
            }
            record
        };
        (0..16).map(record).collect()
    }
}

/// Deserializes from any JSON in which no object repeats a key.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = std::collections::HashSet::new();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            if !keys.insert(key) {
                return Err(A::Error::custom("duplicate key"));
            }
        }
        Ok(self)
    }
}

fn oracle(record: &[u8]) -> Option<Value> {
    let value = serde_json::from_slice::<Value>(record).ok().filter(Value::is_object)?;
    serde_json::from_slice::<UniqueKeys>(record).ok().map(|_| normal(value))
}

fn numbers_of_bad(records: &[Vec<u8>]) -> Vec<u64> {
    (1..).zip(records).filter(|(_, record)| oracle(record).is_none()).map(|(number, _)| number).collect()
}

#[test]
fn lines_and_messages_agree_with_serde_json() {
    let reader = plain_reader();
    let nothing =
        JsonReader::new(&JsonReadOptions::default(), Selection { columns: None, used: Some(Vec::new()) }).unwrap();
    for seed in 0..150 {
        let mut generator = Generator::new(seed, false);
        let records = generator.records(true);
        let file = records.join(&b'\n');
        let whole = [chunk(Layout::Lines, &file)];
        let read = read_chunks(&reader, &whole).unwrap();
        assert_eq!(read.rows, records.iter().filter_map(|record| oracle(record)).collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(read.bad_lines(), numbers_of_bad(&records), "seed {seed}");
        assert_eq!(read_chunks(&nothing, &whole).unwrap().bad_lines(), read.bad_lines(), "seed {seed}");

        let good = records.iter().filter(|record| oracle(record).is_some());
        let good = read_chunks(&reader, &good.map(|record| chunk(Layout::Lines, record)).collect::<Vec<_>>()).unwrap();
        assert_eq!((&good.evidence, &good.rows), (&read.evidence, &read.rows), "seed {seed}");

        let ends = (1..=records.len()).map(|count| records[..count].iter().map(Vec::len).sum()).collect();
        let messages = read_chunks(&reader, &[chunk(Layout::messages(ends), records.concat())]).unwrap();
        assert_eq!((messages.bad_lines(), messages.rows), (read.bad_lines(), read.rows), "seed {seed}");
    }
}

#[test]
fn no_layout_depends_on_where_chunks_are_cut() {
    let reader = plain_reader();
    for seed in 0..120 {
        let (mut generator, damaged) = (Generator::new(seed, seed % 3 > 0), seed % 4 > 0);
        let records = generator.records(damaged);
        let file = match seed % 3 {
            0 => records.join(&b"\r\n"[..]),
            1 => [b"[\n{},", &records.join(&b",\n"[..generator.rng.usize(1..3)])[..], b"]"].concat(),
            _ => [&b"{\n}"[..], &records.join(&b'\n')].concat(),
        };
        let whole = read_chunks(&reader, &cut(&reader, &file, file.len())).unwrap();
        let pieces = read_chunks(&reader, &cut(&reader, &file, generator.rng.usize(20..2000))).unwrap();
        assert_eq!(pieces, whole, "seed {seed}");
        if !damaged {
            let expected: Vec<_> = records.iter().map(|record| oracle(record).unwrap()).collect();
            assert_eq!((&whole.rows[usize::from(seed % 3 > 0)..], whole.bad.len()), (&expected[..], 0), "seed {seed}");
        }
    }
}

#[test]
fn decoding_gives_evidence_as_good_as_a_survey() {
    let readers = [plain_reader(), reader(json!({"schema": {"b": "json", "é": "string", "ab": "json"}}))];
    let mut without_survey = 0;
    for seed in 0..150 {
        let reader = &readers[seed as usize % 2];
        let records = Generator::new(seed, false).records(true);
        let (mut surveyed, mut decoded) = (JsonEvidence::default(), JsonEvidence::default());
        for records in records.chunks(1 + seed as usize % 3) {
            let chunk = chunk(Layout::Lines, records.join(&b'\n'));
            let survey = reader.survey(&chunk).unwrap();
            let evidence = reader.decode(&reader.plan(&decoded).unwrap(), &chunk).unwrap().evidence;
            without_survey += usize::from(evidence.is_some());
            reader.merge(&mut decoded, evidence.as_ref().unwrap_or(&survey));
            reader.merge(&mut surveyed, &survey);
            assert_eq!(reader.plan(&decoded).unwrap(), reader.plan(&surveyed).unwrap(), "seed {seed}");
        }
    }
    assert!(without_survey > 500, "{without_survey}");
}
