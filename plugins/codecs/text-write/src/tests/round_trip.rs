//! Random tables of random nested and sliced types, read back with `serde_json` and `csv`.

use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::UnionFields;
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::*;

/// An array, and what each of its rows should read back as.
type Column = (ArrayRef, Vec<Value>);

fn text(rng: &mut Rng) -> String {
    let special = ['"', '\\', ',', ';', '\t', '\n', '\r', '\0', '\u{1f}', '\u{7f}', ' ', '-', 'é', '\u{feff}', '😀'];
    let (len, rarity) = (rng.choice([0, 1, 12, 13, 31, 32, 33, 64, 100]).unwrap(), rng.choice([1, 8, 200]).unwrap());
    (0..len).map(|_| if rng.u8(..rarity) == 0 { rng.choice(special).unwrap() } else { rng.alphanumeric() }).collect()
}

fn leaf(rng: &mut Rng, valid: &[bool]) -> Column {
    fn of<T: Clone + Into<Value>, A: Array + From<Vec<Option<T>>> + 'static>(
        valid: &[bool],
        mut make: impl FnMut() -> T,
    ) -> Column {
        let values: Vec<_> = valid.iter().map(|valid| valid.then(&mut make)).collect();
        (Arc::new(A::from(values.clone())), values.into_iter().map(Value::from).collect())
    }
    match rng.u8(..8) {
        0 => (Arc::new(NullArray::new(valid.len())), vec![Value::Null; valid.len()]),
        1 => of::<_, BooleanArray>(valid, || rng.bool()),
        2 => of::<_, Int64Array>(valid, || rng.i64(..) >> rng.u8(..64)),
        3 => of::<_, Float64Array>(valid, || f64::from(rng.i16(..)) / 100.0),
        4 => of::<_, StringArray>(valid, || text(rng)),
        5 => of::<_, LargeStringArray>(valid, || text(rng)),
        6 => of::<_, StringViewArray>(valid, || text(rng)),
        _ => (Arc::new(Time32SecondArray::from(vec![61; valid.len()])), vec![json!("00:01:01"); valid.len()]),
    }
}

fn column(rng: &mut Rng, rows: usize, depth: u8) -> Column {
    let (before, null_share) = (rng.usize(..10), rng.choice([0.0, 0.2, 0.8]).unwrap());
    let valid: Vec<_> = (0..before + rows + rng.usize(..3)).map(|_| rng.f64() >= null_share).collect();
    let (array, values) = match if depth == 0 { 0 } else { rng.u8(..6) } {
        0 => leaf(rng, &valid),
        1 | 2 => masked(container(rng, &valid, depth - 1), &valid),
        3 => masked(dictionary(rng, &valid, depth - 1), &valid),
        4 => runs(rng, valid.len(), depth - 1),
        _ => union(rng, valid.len(), depth - 1),
    };
    (array.slice(before, rows), values[before..][..rows].to_vec())
}

fn masked((array, values): Column, valid: &[bool]) -> Column {
    (array, values.into_iter().zip(valid).map(|(value, valid)| if *valid { value } else { Value::Null }).collect())
}

fn objects(names: &[String], columns: &[Column], rows: usize) -> Vec<Value> {
    let object = |row: usize| names.iter().cloned().zip(columns.iter().map(|column| column.1[row].clone())).collect();
    (0..rows).map(|row| Value::Object(object(row))).collect()
}

fn table(rng: &mut Rng, rows: usize, depth: u8) -> (RecordBatch, Vec<Value>) {
    let names: Vec<_> = (0..rng.usize(1..4)).map(|index| format!("{}{index}", text(rng))).collect();
    let columns: Vec<_> = names.iter().map(|_| column(rng, rows, depth)).collect();
    let arrays = columns.iter().map(|column| column.0.clone());
    (batch(names.iter().map(String::as_str).zip(arrays)), objects(&names, &columns, rows))
}

fn container(rng: &mut Rng, valid: &[bool], depth: u8) -> Column {
    let (kind, nulls, width) = (rng.u8(..8), Some(NullBuffer::from(valid)), rng.usize(..3));
    if kind > 5 {
        let (rows, values) = table(rng, valid.len(), depth);
        return (Arc::new(StructArray::new(rows.schema().fields().clone(), rows.columns().to_vec(), nulls)), values);
    }
    let sizes: Vec<_> = valid.iter().map(|_| if kind == 0 { width } else { rng.usize(..3) }).collect();
    let offsets = OffsetBuffer::<i32>::from_lengths(sizes.clone());
    let (items, item_values) = column(rng, sizes.iter().sum(), depth);
    let item = Arc::new(field_of("item", &items));
    let mut ranges: Vec<_> = offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize).collect();
    let array: ArrayRef = match kind {
        0 => Arc::new(FixedSizeListArray::try_new_with_length(item, width as i32, items, nulls, valid.len()).unwrap()),
        1 => Arc::new(ListArray::new(item, offsets, items, nulls)),
        2 => Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(sizes), items, nulls)),
        3 => {
            rng.shuffle(&mut ranges);
            let starts = ranges.iter().map(|range| range.start as i32).collect();
            let sizes = ranges.iter().map(|range| range.len() as i32).collect();
            Arc::new(ListViewArray::new(item, starts, sizes, items, nulls))
        }
        4 => Arc::new(LargeListViewArray::from(LargeListArray::new(
            item,
            OffsetBuffer::from_lengths(sizes),
            items,
            nulls,
        ))),
        _ => {
            let numbered = rng.bool();
            let prefix = if numbered { String::new() } else { text(rng) };
            let names: Vec<_> = (0..items.len()).map(|index| format!("{prefix}{index}")).collect();
            let keys: ArrayRef = match numbered {
                true => Arc::new(Int32Array::from_iter_values(0..items.len() as i32)),
                false => Arc::new(StringArray::from(names.clone())),
            };
            let entries =
                StructArray::from(vec![(Arc::new(field_of("key", &keys).with_nullable(false)), keys), (item, items)]);
            let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            let entry = |index: usize| (names[index].clone(), item_values[index].clone());
            let values = ranges.into_iter().map(|range| range.map(entry).collect::<Map<_, _>>().into()).collect();
            return (Arc::new(MapArray::new(field, offsets, entries, nulls, false)), values);
        }
    };
    (array, ranges.into_iter().map(|range| item_values[range].into()).collect())
}

fn dictionary(rng: &mut Rng, valid: &[bool], depth: u8) -> Column {
    let size = rng.choice([1, 5, if depth == 0 { 1100 } else { 40 }]).unwrap();
    let (entries, values) = column(rng, size, depth);
    let keys: Vec<_> = valid.iter().map(|valid| if *valid { rng.i16(0..size as i16) } else { -7 }).collect();
    let values = keys.iter().map(|key| values.get(*key as usize).cloned().unwrap_or_default()).collect();
    (Arc::new(DictionaryArray::new(Int16Array::new(keys.into(), Some(valid.into())), entries)), values)
}

fn runs(rng: &mut Rng, rows: usize, depth: u8) -> Column {
    let ends: Vec<_> = (1..=rows as i32).filter(|end| *end == rows as i32 || rng.u8(..4) == 0).collect();
    let (entries, values) = column(rng, ends.len(), depth);
    let values = (0..rows as i32).map(|row| values[ends.partition_point(|end| *end <= row)].clone()).collect();
    (Arc::new(RunArray::<Int32Type>::try_new(&ends.into(), &entries).unwrap()), values)
}

fn union(rng: &mut Rng, rows: usize, depth: u8) -> Column {
    let (left, right) = (column(rng, rows, depth), column(rng, rows, depth));
    let fields = UnionFields::try_new([9, 2], [field_of("l", &left.0), field_of("r", &right.0)]).unwrap();
    let (dense, ids): (_, Vec<i8>) = (rng.bool(), (0..rows).map(|_| if rng.bool() { 9 } else { 2 }).collect());
    let place = |row: usize| if dense { row / 2 } else { row };
    let values = (0..rows).map(|row| if ids[row] == 9 { &left } else { &right }.1[place(row)].clone()).collect();
    let offsets = dense.then(|| (0..rows).map(|row| place(row) as i32).collect());
    (Arc::new(UnionArray::try_new(fields, ids.into(), offsets, vec![left.0, right.0]).unwrap()), values)
}

fn tables() -> impl Iterator<Item = (Rng, RecordBatch, Vec<Value>)> {
    (0..240).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let rows = rng.choice([1, 2, 7, 65, 300]).unwrap();
        let (batch, values) = table(&mut rng, rows, (seed % 4) as u8);
        (rng, batch, values)
    })
}

#[test]
fn json_lines_are_what_serde_json_writes() {
    for (_, batch, values) in tables() {
        let expected: String = values.iter().map(|row| format!("{row}\n")).collect();
        assert_eq!(file(&json(), &batch), expected, "{:?}", batch.schema());
    }
}

#[test]
fn csv_reads_back_cell_for_cell() {
    for (mut rng, batch, values) in tables() {
        let delimiter = rng.choice([',', ';', '\t', ' ', '-', '.', ':']).unwrap();
        let writer = CsvWriter::new(&CsvWriteOptions { delimiter: Some(delimiter), ..Default::default() }).unwrap();
        let text = file(&writer, &batch);
        let mut reader = ::csv::ReaderBuilder::new().delimiter(delimiter as u8).from_reader(text.as_bytes());
        assert!(reader.headers().unwrap().iter().eq(batch.schema().fields().iter().map(|field| field.name())));
        let read: Vec<Vec<String>> = reader.deserialize().map(Result::unwrap).collect();
        let cell = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        // The `csv` crate passes over empty lines.
        let rows = values.iter().map(|row| row.as_object().unwrap());
        let rows = rows.filter(|row| row.len() > 1 || !row.values().all(Value::is_null));
        assert_eq!(read, rows.map(|row| row.values().map(cell).collect::<Vec<_>>()).collect::<Vec<_>>());
    }
}

#[test]
fn a_block_of_several_batches_is_their_rows_in_order() {
    let (batch, _) = table(&mut Rng::with_seed(5), 600, 1);
    let parts = [batch.slice(0, 300), batch.slice(300, 0), batch.slice(300, 300)];
    for writer in [&json() as &dyn Encoder, &csv()] {
        assert_eq!(writer.block(&parts).unwrap().bytes, writer.block(std::slice::from_ref(&batch)).unwrap().bytes);
    }
}
