"""What checkpoints, resuming, bad rows and many files cost Pipeyard."""

import json
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from bench.harness import Bench, BenchError, Cost, Json, megabytes, print_table
from bench.tables import Dataset

# The mixed table this many times over is 3 GB of CSV, and lasts for several checkpoints at the default interval.
LONG = 10
FINISHED_WITH_REJECTS = 3
Row = list[str]


def spec(source: Path, more: Json, schema: Json | None = None) -> Json:
    options = {"path": str(source)} | ({"schema": schema} if schema else {})
    return {"source": {"csv-source": options}, "emitters": {"out": {"parquet-emitter": {"path": "out/"}}}} | more


def run_spec(bench: Bench, pipeline: Json, rows: int, rejected: int = 0) -> Cost:
    """Runs to the end, after which the output must hold `rows` rows."""
    cost = bench.pipeyard("run", bench.write_spec(pipeline), status=FINISHED_WITH_REJECTS if rejected else 0)
    bench.expect(rejected=rejected)
    found = sum(pq.read_metadata(part).num_rows for part in (bench.folder / "out").glob("[!._]*"))
    if found != rows:
        raise BenchError(f"the output has {found:,} rows, not {rows:,}")
    return cost


def row(case: str, cost: Cost, baseline: Cost, result: str, target: str, met: bool) -> Row:
    verdict = "met" if met else "MISSED"
    return [case, f"{cost.wall:.3f}", f"{baseline.wall:.3f}", megabytes(cost.peak_bytes), result, target, verdict]


def checkpoint_cost(bench: Bench) -> list[Row]:
    data = Dataset.scaled(bench, "mixed")
    choices: dict[str, Json] = {"with": {"checkpoint": {"path": "state"}}, "without": {}}
    source, rows = data.repeated("csv", LONG), data.rows * LONG
    costs = bench.interleaved(
        {name: partial(run_spec, bench, spec(source, more), rows) for name, more in choices.items()}
    )
    extra = costs["with"].wall / costs["without"].wall - 1
    case = "Checkpoints against none"
    return [row(case, costs["with"], costs["without"], f"{extra:+.1%} time", "at most +5%", extra <= 0.05)]


def checkpointed_records(bench: Bench) -> int:
    show = [str(bench.binary), "checkpoint", "show", "spec.json", "--json"]
    return int(json.loads(subprocess.check_output(show, cwd=bench.folder))["records"])


def stop_near_the_end(bench: Bench, pipeline: Json, rows: int) -> None:
    """Leaves the state of a run that was drained shortly before its end. One that gets there is tried again."""
    often = pipeline | {"checkpoint": pipeline["checkpoint"] | {"intervalMs": 10}}
    for share in (0.985, 0.97, 0.95, 0.9, 0.7, 0.3):
        bench.clear()
        command = [str(bench.binary), "run", bench.write_spec(often), "--quiet", "--threads", "1"]
        with subprocess.Popen(command, cwd=bench.folder, stdin=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and checkpointed_records(bench) < rows * share:
                    pass
            finally:
                process.terminate()
        if checkpointed_records(bench) < rows:
            if process.returncode != 0:
                raise BenchError(f"the run to be resumed exited with {process.returncode}")
            return
    raise BenchError("every run ended before it could be stopped: raise --scale")


def resuming(bench: Bench) -> list[Row]:
    data = Dataset.scaled(bench, "mixed")
    pipeline, rows = spec(data.repeated("csv", LONG), {"checkpoint": {"path": "state"}}), data.rows * LONG
    left = []

    def resume() -> Cost:
        stop_near_the_end(bench, pipeline, rows)
        left.append(rows - checkpointed_records(bench))
        cost = run_spec(bench, pipeline, rows)
        bench.expect(read=left[-1])
        return cost

    resumed, whole = bench.interleaved({"resumed": resume, "whole": partial(run_spec, bench, pipeline, rows)}).values()
    share = resumed.wall / whole.wall
    case = f"Resuming with {min(left) / rows:.1%} to {max(left) / rows:.1%} of the rows left against a whole run"
    return [row(case, resumed, whole, f"{share:.1%} of the time", "under 5%", share < 0.05)]


def bad_rows(bench: Bench) -> list[Row]:
    data = Dataset.scaled(bench, "mixed")

    def spoil(path: Path) -> None:
        quantity = pl.when(pl.col("id") % 100 == 99).then(pl.lit("n/a")).otherwise(pl.col("quantity").cast(pl.String))
        data.frame().with_columns(quantity=quantity).write_csv(path)

    spoiled, bad = bench.cached(f"{data.name}-spoiled.csv", spoil), data.rows // 100
    # Without a declared type, the bad values would only make the column text.
    schema = {"quantity": "int64"}
    policies: dict[str, Json] = {"skip": {}, "dead-letter": {"path": "dlq"}}
    contenders = {"clean": partial(run_spec, bench, spec(data.file("csv"), {}, schema), data.rows)}
    for policy, options in policies.items():
        pipeline = spec(spoiled, {"on-error": {"policy": policy, "maxRejects": data.rows} | options}, schema)
        contenders[policy] = partial(run_spec, bench, pipeline, data.rows - bad, bad)
    costs = bench.interleaved(contenders)
    clean, rows = costs.pop("clean"), []
    for policy, cost in costs.items():
        speed = clean.wall / cost.wall
        case = f"1% bad rows under `{policy}` against none"
        rows.append(row(case, cost, clean, f"{speed:.0%} of the speed", "at least 70%", speed >= 0.7))
    return rows


def many_files(bench: Bench) -> list[Row]:
    rows_each = 10

    def make(count: int, folder: Path) -> None:
        folder.mkdir()
        for index in range(count):
            ids = range(index * rows_each, (index + 1) * rows_each)
            (folder / f"{index:07}.csv").write_text("id,note\n" + "".join(f"{n},note {n}\n" for n in ids))

    def read(count: int) -> Cost:
        folder = bench.cached(f"small-files-{count}x{rows_each}", partial(make, count))
        return run_spec(bench, spec(folder, {"checkpoint": {"path": "state"}}), count * rows_each)

    count = bench.scaled(10_000)
    few, many = bench.interleaved({"few": partial(read, count), "many": partial(read, count * 10)}).values()
    growth = many.wall / few.wall
    case = f"{count * 10:,} small files against {count:,}, checkpointed"
    return [row(case, many, few, f"{growth:.1f} times the time", "linear: at most 12", growth <= 12)]


CASES: dict[str, Callable[[Bench], list[Row]]] = {
    "checkpoint cost": checkpoint_cost,
    "resuming": resuming,
    "bad rows": bad_rows,
    "many files": many_files,
}


def run(bench: Bench) -> None:
    rows = [row for case, measure in CASES.items() if bench.begins(case) for row in measure(bench)]
    print_table(["CSV to Parquet", "Seconds", "Against", "Peak MB", "Result", "Target", "Verdict"], rows)
