//! Random tables, with values hidden behind nulls and with the patterns that choose each encoding.

use std::sync::Arc;

use arrow_array::{types::*, *};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::{DataType, DataType::*, Field, Schema, TimeUnit};
use fastrand::Rng;

/// Types that Parquet gives back unchanged.
pub fn leaf_types() -> Vec<DataType> {
    let mut types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32];
    types.extend([Float64, Utf8, LargeUtf8, Binary, LargeBinary, FixedSizeBinary(3), FixedSizeBinary(20), Date32]);
    types.extend([Decimal128(9, 2), Decimal128(18, 0), Decimal128(25, 4), Decimal128(38, 9), Decimal256(60, 5)]);
    types.extend([Timestamp(TimeUnit::Microsecond, Some("Europe/Paris".into())), Duration(TimeUnit::Second)]);
    types.extend([Timestamp(TimeUnit::Nanosecond, None), Time32(TimeUnit::Millisecond), Time64(TimeUnit::Nanosecond)]);
    types
}

fn field(random: &mut Rng, name: &str, depth: usize) -> Field {
    let data_type = match random.usize(..if depth == 0 { 1 } else { 8 }) {
        1 | 2 => Struct(["a", "b"].map(|name| field(random, name, depth - 1)).into_iter().collect()),
        3 => List(field(random, "element", depth - 1).into()),
        4 => LargeList(field(random, "element", depth - 1).into()),
        5 => FixedSizeList(field(random, "element", depth - 1).into(), 2),
        6 => {
            let pair = vec![Field::new("key", Utf8, false), field(random, "value", depth - 1)];
            Map(Field::new_struct("key_value", pair, false).into(), false)
        }
        _ => random.choice(leaf_types()).unwrap(),
    };
    let nullable = data_type == Null || random.usize(..4) > 0;
    Field::new(name, data_type, nullable)
}

pub fn nested_table(random: &mut Rng, rows: usize) -> RecordBatch {
    let fields = (0..4).map(|place| field(random, &format!("c{place}"), 3)).collect();
    table_of(random, fields, rows)
}

pub fn flat_table(random: &mut Rng, rows: usize) -> RecordBatch {
    let fields = leaf_types().into_iter().map(|data_type| Field::new(data_type.to_string(), data_type, true));
    table_of(random, fields.collect(), rows)
}

pub fn table_of(random: &mut Rng, fields: Vec<Field>, rows: usize) -> RecordBatch {
    let columns = fields.iter().map(|field| array(random, field, rows)).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()
}

/// Splits a table at random rows.
pub fn slices(random: &mut Rng, table: &RecordBatch, count: usize) -> Vec<RecordBatch> {
    let mut cuts: Vec<_> = (1..count).map(|_| random.usize(..=table.num_rows())).chain([0, table.num_rows()]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).map(|pair| table.slice(pair[0], pair[1] - pair[0])).collect()
}

fn numbers(random: &mut Rng, rows: usize) -> Vec<i64> {
    let (pattern, shift, mut last) = (random.usize(..6), random.u32(..64), random.i64(..));
    let pool: Vec<_> = (0..1 << random.usize(..7)).map(|_| random.i64(..)).chain([i64::MIN, i64::MAX, 0]).collect();
    let next = |row| {
        last = match pattern {
            0 => random.i64(..) >> shift,
            1 => last.wrapping_add(random.i64(..) >> shift),
            2 if random.usize(..40) > 0 => last,
            3 if row > rows / 3 => random.i64(..),
            4 => last,
            _ => pool[random.usize(..pool.len())],
        };
        last
    };
    (0..rows).map(next).collect()
}

fn array(random: &mut Rng, field: &Field, rows: usize) -> ArrayRef {
    let null_share =
        if field.is_nullable() { random.choice([0.0, 0.0, 0.01, 0.3, 0.3, 0.99, 1.0]).unwrap() } else { 0.0 };
    let nulls = (null_share > 0.0).then(|| (0..rows).map(|_| random.f64() >= null_share).collect::<NullBuffer>());
    let numbers = numbers(random, rows);
    let lengths: Vec<_> = (0..rows).map(|_| random.usize(..4)).collect();
    let items = lengths.iter().sum();
    let prefix = "é".repeat(random.choice([0, 0, 7, 40]).unwrap());
    let texts = numbers.iter().map(|number| if number % 7 == 0 { String::new() } else { format!("{prefix}{number}") });
    let fixed = |width: usize| {
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().cycle().take(width));
        let data = ArrayData::builder(field.data_type().clone()).len(rows).add_buffer(Buffer::from_iter(bytes));
        make_array(data.align_buffers(true).build().unwrap())
    };
    let values: ArrayRef = match field.data_type().clone() {
        Null => return Arc::new(NullArray::new(rows)),
        Boolean => Arc::new(BooleanArray::from_iter(numbers.iter().map(|number| Some(number & 1 == 1)))),
        Utf8 => Arc::new(StringArray::from_iter_values(texts)),
        LargeUtf8 => Arc::new(LargeStringArray::from_iter_values(texts)),
        Binary => {
            Arc::new(BinaryArray::from_iter_values(numbers.iter().map(|n| n.to_le_bytes()[..*n as usize % 8].to_vec())))
        }
        LargeBinary => Arc::new(LargeBinaryArray::from_iter_values(texts)),
        FixedSizeBinary(width) => fixed(width as usize),
        Decimal128(precision, _) => {
            let values = numbers.iter().map(|number| (i128::from(*number) << 60 | 1) % 10_i128.pow(precision.into()));
            Arc::new(
                PrimitiveArray::<Decimal128Type>::from_iter_values(values).with_data_type(field.data_type().clone()),
            )
        }
        Decimal256(..) => {
            let values = numbers.iter().map(|number| i256::from_parts(*number as u128, (*number).into()));
            Arc::new(
                PrimitiveArray::<Decimal256Type>::from_iter_values(values).with_data_type(field.data_type().clone()),
            )
        }
        Struct(fields) => {
            let columns = fields.iter().map(|field| array(random, field, rows)).collect();
            Arc::new(StructArray::new(fields, columns, None))
        }
        List(item) => Arc::new(ListArray::new(
            item.clone(),
            OffsetBuffer::from_lengths(lengths),
            array(random, &item, items),
            None,
        )),
        LargeList(item) => Arc::new(LargeListArray::new(
            item.clone(),
            OffsetBuffer::from_lengths(lengths),
            array(random, &item, items),
            None,
        )),
        FixedSizeList(item, size) => {
            Arc::new(FixedSizeListArray::new(item.clone(), size, array(random, &item, 2 * rows), None))
        }
        Map(entries, _) => {
            let pairs = StructArray::from(array(random, &entries, items).to_data());
            Arc::new(MapArray::new(entries, OffsetBuffer::from_lengths(lengths), pairs, None, false))
        }
        other => fixed(other.primitive_width().unwrap()),
    };
    make_array(values.to_data().into_builder().nulls(nulls).build().unwrap())
}
