use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use arrow_array::{types::*, *};
use arrow_schema::{DataType, Field};
use fastrand::Rng;
use parquet::{
    basic::Compression,
    data_type::{Int96, Int96Type},
    file::{properties::EnabledStatistics, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use pipeyard_codec::{Error, ReadAt};

use super::{arrays::*, *};

/// Counts reads, and fails one of them.
#[derive(Default)]
struct Watched {
    file: Bytes,
    calls: AtomicUsize,
    bytes: AtomicUsize,
    longest: AtomicUsize,
    failing_call: Option<usize>,
}

impl ReadAt for Watched {
    fn size(&self) -> u64 {
        self.file.size()
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        if Some(self.calls.fetch_add(1, Relaxed)) == self.failing_call {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the store is away"));
        }
        self.bytes.fetch_add(length, Relaxed);
        self.longest.fetch_max(length, Relaxed);
        self.file.read_at(offset, length)
    }
}

fn long_table(rows: usize) -> RecordBatch {
    let text = |row: usize| (!row.is_multiple_of(9)).then(|| format!("{row:0width$}", width = row % 400));
    let items = |row: usize| {
        (!row.is_multiple_of(7)).then(|| (0..row % 9).map(move |item| (item != 3).then_some((row + item) as i64)))
    };
    table([
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("text", Arc::new(StringArray::from_iter((0..rows).map(text)))),
        ("items", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>((0..rows).map(items)))),
    ])
}

fn plain_pages(compression: Compression, page_bytes: usize) -> WriterProperties {
    WriterProperties::builder()
        .set_compression(compression)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(usize::MAX)
        .set_data_page_size_limit(page_bytes)
        .build()
}

#[test]
fn threads_share_a_row_group_and_read_it_once() {
    let table = long_table(30_000);
    for page_bytes in [20_000, usize::MAX] {
        let file = stock_parquet(&table, plain_pages(Compression::UNCOMPRESSED, page_bytes));
        let (watched, reader) = (Arc::new(Watched { file, ..Watched::default() }), reader());
        let chunks = chunks(ColumnarFile::open_parquet(watched.clone(), &reader, 0).unwrap()).unwrap();
        let plan = reader.plan(&evidence(&reader, &chunks)).unwrap();
        assert!(chunks.len() > 5 && watched.calls.load(Relaxed) == 1);
        let (next, rows) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            while let Some(chunk) = chunks.get(next.fetch_add(1, Relaxed)) {
                let batch = reader.decode(&plan, chunk).unwrap().batch;
                assert!(batch == table.slice(chunk.first_row as usize, batch.num_rows()));
                rows.fetch_add(batch.num_rows(), Relaxed);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        assert_eq!(rows.into_inner(), table.num_rows());
        assert!(watched.bytes.load(Relaxed) < watched.file.len() + 100_000);
        assert!(watched.calls.load(Relaxed) < 15 && watched.longest.load(Relaxed) <= 2 << 20);
    }
}

#[test]
fn chunks_may_be_dropped_repeated_or_taken_in_any_order() {
    let (table, mut random) = (long_table(20_000), Rng::with_seed(0));
    let codecs = [Compression::SNAPPY, Compression::ZSTD(Default::default()), Compression::GZIP(Default::default())];
    for (codec, page_bytes) in codecs.into_iter().zip([1 << 20, usize::MAX, usize::MAX]) {
        let (file, reader) = (stock_parquet(&table, plain_pages(codec, page_bytes)), reader());
        let mut chunks = chunks(open(&file, &reader, random.u64(..3000)).unwrap()).unwrap();
        let plan = reader.plan(&evidence(&reader, &chunks)).unwrap();
        chunks.remove(1);
        for place in [2, 0, 0, 1, chunks.len() - 1, 2] {
            let batch = reader.decode(&plan, &chunks[place]).unwrap().batch;
            assert!(batch.num_rows() > 0 && batch == table.slice(chunks[place].first_row as usize, batch.num_rows()));
        }
    }
}

#[test]
fn the_stock_writers_files_are_read_from_any_row() {
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let table = nested_table(&mut random, 200);
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(70)).set_write_batch_size(9);
        let file = stock_parquet(&table, properties.set_data_page_row_count_limit(20).build());
        let from = random.usize(..200);
        assert!(read_from(&file, from as u64).unwrap() == table.slice(from, 200 - from), "seed {seed}");
    }
}

#[test]
fn an_outage_is_passed_on_whole_and_can_be_retried() {
    let table = long_table(8000);
    let parquet = stock_parquet(&table, plain_pages(Compression::UNCOMPRESSED, usize::MAX));
    for file in [parquet, write(&arrow_writer(ArrowCompression::None), &table).unwrap()] {
        for failing_call in 0.. {
            let outages = AtomicUsize::new(0);
            fn retried<T>(outages: &AtomicUsize, mut step: impl FnMut() -> Result<T>) -> T {
                step().unwrap_or_else(|error| {
                    assert!(matches!(&error, Error::Io(error) if error.kind() == io::ErrorKind::TimedOut), "{error}");
                    assert_eq!(error.to_string(), "the store is away");
                    outages.fetch_add(1, Relaxed);
                    step().unwrap()
                })
            }
            let watched =
                Arc::new(Watched { file: file.clone(), failing_call: Some(failing_call), ..Watched::default() });
            let open = if file.starts_with(b"PAR1") { ColumnarFile::open_parquet } else { ColumnarFile::open_arrow };
            let mut file = retried(&outages, || open(watched.clone(), &reader(), 0));
            let chunks: Vec<_> = std::iter::from_fn(|| retried(&outages, || file.next_chunk())).collect();
            assert!(retried(&outages, || decode_all(&reader(), &chunks)).0 == table);
            if outages.into_inner() == 0 {
                assert!(failing_call > 3);
                break;
            }
        }
    }
}

#[test]
fn an_empty_file_has_columns_and_a_finished_one_has_no_chunk() {
    let table = long_table(5);
    for encoder in [&parquet_writer(ParquetCompression::Snappy) as &dyn Encoder, &arrow_writer(ArrowCompression::None)]
    {
        let empty = read_from(&write_blocks(encoder, table.schema_ref(), &[]).unwrap(), 0).unwrap();
        assert_eq!((empty.num_rows(), empty.num_columns()), (0, 3));
        let file = write(encoder, &table).unwrap();
        let mut finished = open(&file, &reader(), 5).unwrap();
        assert!(finished.next_chunk().unwrap().is_none());
        assert_eq!((finished.rows_cut(), finished.total_rows()), (5, Some(5)));
        assert_fails(read_from(&file, 6), &["only 5 rows"]);
    }
}

#[test]
fn a_selection_picks_and_orders_columns() {
    let table = long_table(5);
    let names = |names: &[&str]| Some(names.iter().map(|name| name.to_string()).collect());
    for file in [stock_parquet(&table, WriterProperties::default()), stock_stream(std::slice::from_ref(&table))] {
        let read = |columns, used| {
            let reader = ColumnarReader::new(Selection { columns, used });
            let chunks = chunks(open(&file, &reader, 0)?)?;
            reader.review(&evidence(&reader, &chunks))?;
            decode_all(&reader, &chunks).map(|(batch, _)| batch)
        };
        assert_eq!(read(names(&["items", "id"]), None).unwrap(), table.project(&[2, 0]).unwrap());
        assert_eq!(read(names(&["items", "id"]), names(&["id", "other"])).unwrap(), table.project(&[0]).unwrap());
        assert_eq!(read(None, names(&[])).unwrap(), table.project(&[]).unwrap());
        assert_fails(read(names(&["idd"]), None), &["no column `idd`", "`id`"]);
    }
}

#[test]
fn a_pipe_may_carry_either_ipc_format_but_only_whole() {
    let part = |texts: [&str; 2]| table([("d", Arc::new(DictionaryArray::<Int8Type>::from_iter(texts)))]);
    let stream = stock_stream(&[part(["a", "b"]), part(["c", "d"])]);
    let piped = |bytes: &[u8], from_row| {
        let file = ColumnarFile::open_arrow_stream(Box::new(io::Cursor::new(bytes.to_vec())), &reader(), from_row)?;
        decode_all(&reader(), &chunks(file)?).map(|(batch, _)| batch)
    };
    assert_eq!(piped(&stream, 2).unwrap(), part(["c", "d"]));
    assert_eq!(read_from(&stream, 3).unwrap(), part(["c", "d"]).slice(1, 1));
    assert_fails(piped(&[&stream[..], &stream].concat(), 0), &["more bytes follow"]);

    let table = long_table(3);
    let file = write(&arrow_writer(ArrowCompression::Lz4), &table).unwrap();
    assert_eq!(piped(&file, 0).unwrap(), table);
    (0..file.len()).for_each(|length| assert_fails(piped(&file[..length], 0), &["Arrow IPC"]));
}

#[test]
fn int96_neither_wraps_nor_loses_nanoseconds() {
    let schema = Arc::new(parse_message_type("message m { required int96 at; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let int96 = |day: i32, nanos: i64| Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day as u32]);
    let (year_9999, overflowed_by_spark) = (int96(5_373_484, 1000), int96(-105_862_232, -32_509_551_616_000));
    let values = [year_9999, int96(2_440_588, 1001), int96(i32::MAX, 0), overflowed_by_spark];
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let file = writer.into_inner().unwrap().into();

    let (batch, bad) = decode_all(&reader(), &chunks(open(&file, &reader(), 0).unwrap()).unwrap()).unwrap();
    assert_eq!(
        **batch.column(0),
        TimestampMicrosecondArray::from(vec![253_402_214_400_000_001, 9_089_380_393_200_000_000])
    );
    assert_eq!(bad.iter().map(|bad| bad.line).collect::<Vec<_>>(), [2, 3]);
    assert!(bad[0].cause.contains("`at`") && bad[0].cause.contains("1001 ns"), "{}", bad[0].cause);
    let (again, still_bad) =
        decode_all(&reader(), &[ColumnarChunk::from_dead_letter(bad[0].raw.clone()).unwrap()]).unwrap();
    assert_eq!((again.schema(), &still_bad[0].cause), (batch.schema(), &bad[0].cause));
}

#[test]
fn repeated_names_keep_their_own_values() {
    let fields = vec![Field::new("a", DataType::Int64, false), Field::new("a", DataType::Utf8, false)];
    let table = table_of(&mut Rng::with_seed(0), fields, 4);
    assert_eq!(read_from(&write(&parquet_writer(ParquetCompression::Snappy), &table).unwrap(), 0).unwrap(), table);
}
