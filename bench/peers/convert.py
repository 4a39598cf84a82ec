"""Converts a file with DuckDB or Polars: `convert.py THREADS TOOL WAY FROM TO`.

Like Pipeyard, both keep the order of rows, write snappy Parquet, and parse dates in CSV but not in JSON.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

Job = Callable[[], object]


def ways(source_format: str) -> dict[str, list[str]]:
    """The ways in which each tool can do a job. The benchmark takes the fastest. What is "given" is found untimed."""
    return {
        "DuckDB": ["inferred", "types-given"] if source_format == "jsonl" else ["inferred"],
        "Polars": ["lazy", "eager", "lazy-dates-given"] if source_format == "csv" else ["lazy", "eager"],
    }


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def with_duckdb(threads: int, way: str, source: Path, target: Path) -> Job:
    import duckdb

    connection = duckdb.connect(config={"threads": threads})
    connection.execute("set enable_progress_bar = false")
    reader = {".csv": "read_csv", ".jsonl": "read_ndjson", ".parquet": "read_parquet"}[source.suffix]
    # By default DuckDB reads a JSON object of 200 keys as one map.
    scan = f"{reader}({literal(source)}{', map_inference_threshold = -1' if source.suffix == '.jsonl' else ''})"
    if way == "types-given":
        # Left to infer, DuckDB makes dates of JSON strings, which is work that the others do not do.
        described = connection.execute(f"describe from {scan}").fetchall()
        types = {name: "VARCHAR" if kind in ("DATE", "TIMESTAMP") else kind for name, kind, *_ in described}
        columns = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items())
        scan = f"{reader}({literal(source)}, columns = {{{columns}}})"
    options = {".csv": "csv", ".jsonl": "json", ".parquet": "parquet, compression snappy"}[target.suffix]
    return lambda: connection.execute(f"copy (from {scan}) to {literal(target)} (format {options})")


def with_polars(threads: int, way: str, source: Path, target: Path) -> Job:
    os.environ["POLARS_MAX_THREADS"] = str(threads)
    import polars as pl

    read, write = ("read", "write") if way == "eager" else ("scan", "sink")
    source_format, target_format = (path.suffix[1:].replace("jsonl", "ndjson") for path in (source, target))
    read_options: dict[str, object] = {"try_parse_dates": True} if source_format == "csv" else {}
    if way == "lazy-dates-given":
        schema = pl.scan_csv(source, try_parse_dates=True).collect_schema()
        read_options = {"schema_overrides": {name: kind for name, kind in schema.items() if kind.is_temporal()}}
    write_options = {"compression": "snappy"} if target_format == "parquet" else {}

    def job() -> None:
        frame = getattr(pl, f"{read}_{source_format}")(source, **read_options)
        getattr(frame, f"{write}_{target_format}")(target, **write_options)

    return job


def main() -> None:
    threads, tool, way, source, target = sys.argv[1:]
    job = {"DuckDB": with_duckdb, "Polars": with_polars}[tool](int(threads), way, Path(source), Path(target))
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    print(time.perf_counter() - wall, time.process_time() - cpu)


if __name__ == "__main__":
    main()
