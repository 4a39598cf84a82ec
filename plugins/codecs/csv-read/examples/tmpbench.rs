use pipeyard_codec::*;
use pipeyard_csv_read::*;
use std::sync::Arc;
fn best(n: usize, mut f: impl FnMut()) -> f64 {
    (0..n)
        .map(|_| {
            let t = std::time::Instant::now();
            f();
            t.elapsed().as_secs_f64()
        })
        .fold(9e9, f64::min)
}
fn main() {
    let mode = std::env::args().nth(1).unwrap();
    for path in std::env::args().skip(2) {
        let mut o = CsvReadOptions::default();
        if path.ends_with("bad.csv") {
            o.schema.insert("id".into(), "int64".into());
        }
        if mode == "text" {
            o.infer_types = false;
        }
        let r = CsvReader::new(&o, Selection::default()).unwrap();
        let data = bytes::Bytes::from(std::fs::read(&path).unwrap());
        let h = r.head(&path, &data, true).unwrap().unwrap();
        let layout = Arc::new(h.layout);
        let (mut at, mut chunks) = (h.body_offset, vec![]);
        while at < data.len() {
            let end = (at + (1 << 20)).min(data.len());
            let n = if end == data.len() { end - at } else { r.whole_records(&layout, &data[at..end]) };
            chunks.push(TextChunk { layout: layout.clone(), text: data.slice(at..at + n), first_line: 1 });
            at += n;
        }
        let mut e = CsvEvidence::default();
        for c in &chunks {
            r.merge(&mut e, &r.survey(c).unwrap());
        }
        let plan = r.plan(&e).unwrap();
        if mode == "dump" || mode == "text" {
            let mut w = arrow_ipc::writer::StreamWriter::try_new(std::io::stdout(), &r.schema(&plan)).unwrap();
            for c in &chunks {
                let d = r.decode(&plan, c).unwrap();
                assert!(d.bad.is_empty(), "{:?}", d.bad[0]);
                w.write(&d.batch).unwrap();
            }
            w.finish().unwrap();
            eprintln!("{:?} {:?}", h.remarks, r.review(&e).unwrap());
            continue;
        }
        let sum = |n, f: &dyn Fn(&TextChunk<CsvLayout>)| chunks.iter().map(|c| best(n, || f(c))).sum::<f64>() * 1e3;
        let dec = sum(if mode == "perf" { 30 } else { 5 }, &|c| {
            std::hint::black_box(r.decode(&plan, c).unwrap());
        });
        if mode == "perf" {
            continue;
        }
        println!(
            "{path:10} {:5.1}MB decode {dec:.4}ms survey {:.4} cut {:.3} lines {:.3} head {:.4}",
            data.len() as f64 / 1e6,
            sum(5, &|c| {
                std::hint::black_box(r.survey(c).unwrap());
            }),
            sum(3, &|c| {
                std::hint::black_box(r.whole_records(&layout, &c.text));
            }),
            sum(3, &|c| {
                std::hint::black_box(r.count_lines(&layout, &c.text));
            }),
            1e3 * best(20, || {
                std::hint::black_box(r.head(&path, &data, true).unwrap());
            })
        );
    }
}
#[global_allocator]
static A: mimalloc::MiMalloc = mimalloc::MiMalloc;
