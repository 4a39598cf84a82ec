use fastrand::Rng;
use pipeyard_codec::Error;

use super::{arrays::*, *};

fn files(random: &mut Rng) -> Vec<Bytes> {
    let table = nested_table(random, 40);
    vec![
        write(&parquet_writer(ParquetCompression::None), &table).unwrap(),
        write(&parquet_writer(ParquetCompression::Snappy), &table).unwrap(),
        stock_parquet(&table, WriterProperties::default()),
        write(&arrow_writer(ArrowCompression::None), &table).unwrap(),
        write(&arrow_writer(ArrowCompression::Lz4), &table).unwrap(),
        write(&arrow_writer(ArrowCompression::Zstd), &table).unwrap(),
    ]
}

fn read(file: &Bytes) -> Result<()> {
    let reader = reader();
    let mut file = open(file, &reader, 0)?;
    // A damaged row count of a column of nulls cannot be told from a true one.
    for _ in 0..10 {
        let Some(chunk) = file.next_chunk()? else { break };
        reader.decode(&reader.plan(&reader.survey(&chunk)?)?, &chunk)?;
    }
    Ok(())
}

#[test]
fn a_cut_off_file_is_an_error() {
    let mut random = Rng::with_seed(0);
    for file in files(&mut random) {
        for length in (0..12).chain((0..40).map(|_| random.usize(..file.len()))).chain([file.len() - 1]) {
            assert!(matches!(read(&file.slice(..length)), Err(Error::Data(_))), "{length} of {}", file.len());
        }
    }
}

#[test]
fn damaged_bytes_never_panic_or_pass_for_an_outage() {
    let (mut random, mut errors) = (Rng::with_seed(0), 0);
    for _ in 0..8 {
        for file in files(&mut random) {
            for _ in 0..60 {
                let mut damaged = file.to_vec();
                (0..random.usize(1..4)).for_each(|_| damaged[random.usize(4..file.len())] = random.u8(..));
                let outcome = read(&damaged.into());
                assert!(matches!(outcome, Ok(()) | Err(Error::Data(_))), "{outcome:?}");
                errors += usize::from(outcome.is_err());
            }
        }
    }
    assert!(errors > 500);
}
