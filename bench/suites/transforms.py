"""SQL and windows from CSV beside DuckDB and Polars, and windows from Kafka beside Quix Streams."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench.contest import US, Row, compare, print_cases
from bench.harness import HERE, Bench, BenchError, Cost, Json
from bench.peers import query
from bench.servers.kafka import broker
from bench.tables import Dataset

QUIX = "Quix Streams"
FILTER = (
    "select id, created_at, upper(email) as email, amount * 2 as doubled from input"
    " where status = 'paid' and quantity > 10"
)
EVENTS, MESSAGES, PARTITIONS = 8_000_000, 1_000_000, 4
HOUR_MS, MINUTE_MS = 3_600_000, 60_000
FIRST_MS = 1_735_689_600_000
GROUP_BY = (
    'select time_bucket(interval 1 hour, "at") as window_start, window_start + interval 1 hour as window_end, k,'
    " sum(n) as total from input group by all"
)
SLIDING = (
    'select start - to_minutes(5 * back), k, sum(n)::bigint as total from (select time_bucket(interval 5 minute, "at")'
    " as start, k, sum(n) as n from input group by all), range(12) steps(back) group by all"
)
SESSIONS = (
    'select k, min("at"), max("at"), sum(n)::bigint as total from (select *, count_if(is_first) over (partition by k'
    ' order by "at") as session from (select *, coalesce("at" - lag("at") over (partition by k order by "at") >='
    " interval 60500 millisecond, true) as is_first from input)) group by k, session"
)
RULE = "n between 0 and 999 and k like 'user-%'"


def events(rows: int, keys: int, span_ms: int) -> pl.DataFrame:
    """Rising times in milliseconds, random keys, and a number to add up."""
    rng = np.random.default_rng(1)
    at, k, n = FIRST_MS + np.arange(rows) * span_ms // rows, rng.integers(0, keys, rows), rng.integers(0, 1000, rows)
    return pl.DataFrame({"at": at, "k": k, "n": n}).with_columns(k=pl.format("user-{}", "k"))


def totals(rows: pl.DataFrame, window_ms: int) -> pl.DataFrame:
    return rows.group_by(start=pl.col("at") // window_ms * window_ms, k="k").agg(total=pl.sum("n"))


def read_totals(path: Path) -> pl.DataFrame:
    start = pl.col("window_start").dt.epoch("ms")
    return pl.read_parquet(path).select(start=start, k="k", total=pl.col("total").cast(pl.Int64))


def check_totals(tool: str, found: pl.DataFrame, expected: pl.DataFrame) -> None:
    if not found.sort("start", "k").equals(expected.sort("start", "k")):
        raise BenchError(f"the totals of {tool} are wrong")


def transform_spec(source: Json, transform: Json) -> Json:
    emitter = {"parquet-emitter": {"path": "out.parquet"}}
    return {"source": source, "transforms": [transform], "emitters": {"out": emitter}}


def window(**shape: object) -> Json:
    return {"window-transform": {"timeColumn": "at", **shape, "groupBy": ["k"], "aggregates": {"total": "sum(n)"}}}


def window_spec(source: Json, window_ms: int) -> Json:
    return transform_spec(source, window(tumblingMs=window_ms))


def filter_and_project(bench: Bench, case: str) -> Row:
    data, target = Dataset.scaled(bench, "mixed"), bench.folder / "out.parquet"
    source = data.file("csv")
    kept = pl.read_parquet(data.file("parquet")).filter(pl.col("status") == "paid", pl.col("quantity") > 10)
    expected = kept.select("id", "created_at", pl.col("email").str.to_uppercase(), doubled=pl.col("amount") * 2)

    def check(tool: str) -> None:
        if not pl.read_parquet(target).equals(expected):
            raise BenchError(f"the rows of {tool} are wrong")

    tools: dict[str, Callable[[], Cost]] = {US: partial(bench.pipeyard, "copy", source, target, "--sql", FILTER)}
    for peer, ways in query.WAYS.items():
        runs = {way: partial(bench.peer, "query.py", peer, way, source, target, FILTER) for way in ways}
        tools[peer] = runs[bench.fastest(runs)]
    return compare(bench, case, tools, check)


def events_file(bench: Bench, rows: pl.DataFrame, keys: int) -> Path:
    spelled = rows.with_columns(pl.from_epoch("at", "ms"))
    write = partial(spelled.write_csv, datetime_format="%Y-%m-%dT%H:%M:%S")
    return bench.cached(f"events-{len(rows)}-{keys}.csv", write)


def like_duckdb(bench: Bench, case: str, keys: int, transform: Json, sql: str) -> Row:
    """A transform of the events, beside a query that gives the same rows."""
    keys, target = bench.scaled(keys), bench.folder / "out.parquet"
    source = events_file(bench, events(bench.scaled(EVENTS), keys, 2 * HOUR_MS), keys)
    spec = transform_spec({"csv-source": {"path": str(source)}}, transform)
    tools: dict[str, Callable[[], Cost]] = {
        US: lambda: bench.pipeyard("run", bench.write_spec(spec)),
        "DuckDB": partial(bench.peer, "query.py", "DuckDB", "inferred", source, target, sql),
    }
    # Which row of a key DuckDB keeps is not defined.
    columns, results = ["k"] if "dedupe-transform" in transform else ["k", "^(n|total)$"], []

    def check(_tool: str) -> None:
        results.append(pl.read_parquet(target).select(columns).sort(pl.all()).cast(pl.String))
        if not results[-1].equals(results[0]):
            raise BenchError(f"{case}: the tools' rows differ")

    return compare(bench, case, tools, check)


def sum_from_csv(bench: Bench, case: str, keys: int) -> Row:
    rows, target = events(bench.scaled(EVENTS), keys, 2 * HOUR_MS), bench.folder / "out.parquet"
    source = events_file(bench, rows, keys)
    spec, expected = window_spec({"csv-source": {"path": str(source)}}, HOUR_MS), totals(rows, HOUR_MS)
    tools: dict[str, Callable[[], Cost]] = {
        US: lambda: bench.pipeyard("run", bench.write_spec(spec)),
        "DuckDB": partial(bench.peer, "query.py", "DuckDB", "inferred", source, target, GROUP_BY),
    }
    return compare(bench, case, tools, lambda tool: check_totals(tool, read_totals(target), expected))


def fill(address: str, topic: str, rows: pl.DataFrame) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "queue.buffering.max.messages": 0})
    for row in rows.iter_rows(named=True):
        producer.produce(topic, json.dumps(row).encode(), row["k"].encode())
    producer.flush()


def sum_from_kafka(bench: Bench, case: str) -> Row:
    pins = HERE / "requirements-quix.txt"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--requirement", str(pins), "--target"]
    name = pins.read_text().split()[-1].replace("==", "-")
    packages = bench.cached(name, lambda path: subprocess.run([*install, path], check=True, stdout=sys.stderr))
    rows = events(bench.scaled(MESSAGES), 100, 10 * MINUTE_MS)
    expected = totals(rows, MINUTE_MS)
    # A last message for each key closes every window before it, in both tools.
    rows.extend(rows.unique("k").with_columns(at=pl.lit(FIRST_MS + HOUR_MS, pl.Int64)))

    def check(tool: str) -> None:
        found = read_totals(bench.folder / "out.parquet") if tool == US else pl.read_ndjson(bench.folder / "out.jsonl")
        check_totals(tool, found, expected)

    with broker(bench.scratch / "broker") as address:
        fill(address, "events", rows)
        source = {"brokers": [address], "topic": "events", "stopAtEnd": True, "watermarks": {"column": "at"}}
        spec = window_spec({"kafka-source": source}, MINUTE_MS) | {"checkpoint": {"path": "state"}}
        tools: dict[str, Callable[[], Cost]] = {
            US: lambda: bench.pipeyard("run", bench.write_spec(spec)),
            QUIX: partial(bench.peer, "quix_window.py", packages, address, "events", len(rows), MINUTE_MS, "out.jsonl"),
        }
        return compare(bench, case, tools, check)


def run(bench: Bench) -> None:
    print(
        f"\nDuckDB {version('duckdb')}, Polars {version('polars')}, and {QUIX} as in requirements-quix.txt. Windows are"
        f" over {bench.scaled(EVENTS):,} rows of CSV or {bench.scaled(MESSAGES):,} messages. Pipeyard's times are of"
        f" its whole process. The peers' leave out starting Python, and those of {QUIX} also joining its group."
    )
    cases: dict[str, Callable[[Bench, str], Row]] = {
        "filter and project, CSV to Parquet": filter_and_project,
        "tumbling sum from CSV, 100 keys": partial(sum_from_csv, keys=100),
        f"tumbling sum from CSV, {bench.scaled(1_000_000):,} keys": partial(sum_from_csv, keys=bench.scaled(1_000_000)),
        "sliding sum from CSV, 10,000 keys": partial(
            like_duckdb,
            keys=10_000,
            transform=window(sliding={"sizeMs": HOUR_MS, "slideMs": 5 * MINUTE_MS}),
            sql=SLIDING,
        ),
        "session sum from CSV, 10,000 keys": partial(
            like_duckdb, keys=10_000, transform=window(sessionGapMs=60_500), sql=SESSIONS
        ),
        "dedupe from CSV, 1,000,000 keys": partial(
            like_duckdb,
            keys=1_000_000,
            transform={"dedupe-transform": {"key": ["k"]}},
            sql="select distinct on (k) * from input",
        ),
        "check from CSV": partial(
            like_duckdb,
            keys=100,
            transform={"check-transform": {"rules": {"sane": RULE}}},
            sql=f"select * from input where {RULE}",
        ),
        "tumbling sum from Kafka, 100 keys": sum_from_kafka,
    }
    print_cases(bench, cases)
