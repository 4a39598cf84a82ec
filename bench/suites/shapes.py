"""Conversions of unusual tables, and of files that are laid out unusually, beside DuckDB and Polars."""

from bench.comparison import METHOD, Job, compare_all, print_results
from bench.harness import Bench
from bench.tables import DECIMALS, ROWS_A_SMALL_FILE, Dataset


def run(bench: Bench) -> None:
    print(f"\n{METHOD} Stdin is a pipe from `cat`. Every tool is given the types of decimals in CSV.")
    many, one, sparse, deep, decimals, nulls, keyed = (
        Dataset.scaled(bench, shape)
        for shape in ("many-columns", "one-column", "sparse", "deep", "decimals", "nulls", "keyed")
    )
    mixed = Dataset(bench, "mixed", bench.scaled(10_000 * ROWS_A_SMALL_FILE))
    jobs = [
        ("500 columns", Job(many, "csv", "parquet")),
        ("500 columns", Job(many, "parquet", "csv")),
        ("one column", Job(one, "csv", "parquet")),
        ("one column", Job(one, "parquet", "csv")),
        ("sparse", Job(sparse, "jsonl", "parquet")),
        ("12 levels deep", Job(deep, "jsonl", "parquet")),
        ("12 levels deep", Job(deep, "parquet", "jsonl")),
        ("decimals", Job(decimals, "csv", "parquet", decimals=DECIMALS)),
        ("decimals", Job(decimals, "parquet", "csv")),
        ("90% nulls", Job(nulls, "csv", "parquet")),
        ("90% nulls", Job(nulls, "parquet", "csv")),
        ("gzip input", Job(mixed, "csv.gz", "parquet")),
        ("zstd input", Job(mixed, "jsonl.zst", "parquet")),
        ("gzip output", Job(mixed, "parquet", "csv.gz")),
        ("stdin", Job(mixed, "csv", "parquet", from_stdin=True)),
        (f"{bench.scaled(10_000):,} small files", Job(mixed, "csv", "parquet", layout=Dataset.small_files)),
        ("one row group", Job(Dataset.scaled(bench, "mixed", 0.4), "parquet", "csv", layout=Dataset.one_row_group)),
        ("1,000 partitions", Job(keyed, "csv", "parquet", partition_by="store")),
    ]
    cases = {f"{label}, {job.source_format} to {job.target_format}": job for label, job in jobs}
    print_results(compare_all(bench, cases), small=[])
