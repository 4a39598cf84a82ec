"""Runs a query from CSV to Parquet with DuckDB or Polars: `query.py THREADS TOOL WAY FROM TO SQL`."""

import os
import sys
import time
from collections.abc import Callable

Job = Callable[[], object]
WAYS = {"DuckDB": ["inferred"], "Polars": ["lazy", "lazy-dates-given"]}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def with_duckdb(threads: int, _way: str, source: str, target: str, query: str) -> Job:
    import duckdb

    connection = duckdb.connect(config={"threads": threads})
    connection.execute("set enable_progress_bar = false")
    scan = f"with input as (from read_csv({literal(source)}))"
    return lambda: connection.execute(f"copy ({scan} {query}) to {literal(target)} (compression snappy)")


def with_polars(threads: int, way: str, source: str, target: str, query: str) -> Job:
    os.environ["POLARS_MAX_THREADS"] = str(threads)
    import polars as pl

    dates = None
    if way == "lazy-dates-given":
        schema = pl.scan_csv(source, try_parse_dates=True).collect_schema()
        dates = {name: kind for name, kind in schema.items() if kind.is_temporal()}

    def job() -> None:
        rows = pl.scan_csv(source, try_parse_dates=dates is None, schema_overrides=dates)
        rows.sql(query, table_name="input").sink_parquet(target, compression="snappy")

    return job


def main() -> None:
    threads, tool, *arguments = sys.argv[1:]
    job = {"DuckDB": with_duckdb, "Polars": with_polars}[tool](int(threads), *arguments)
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    print(time.perf_counter() - wall, time.process_time() - cpu)


if __name__ == "__main__":
    main()
