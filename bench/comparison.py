"""Times one conversion of files by Pipeyard, DuckDB and Polars, and prints such results."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import verify
from bench.harness import Bench, BenchError, Cost, Json, median, megabytes, print_table
from bench.peers.convert import Task
from bench.tables import Dataset

US = "Pipeyard"
PEERS = ["DuckDB", "Polars"]
TOOLS = [US, *PEERS]
# Times within this factor of the best are too close to tell apart by one run.
CLOSE = 1.3
# Or within these seconds, which a way's fixed costs can explain in a short trial.
CLOSE_SECONDS = 0.03
METHOD = (
    f"DuckDB {version('duckdb')} and Polars {version('polars')}. Pipeyard's times are of its whole process. The peers'"
    " times leave out starting Python, importing and connecting, but their peak memory includes that. Each peer's ways"
    f" are tried on a tenth of the rows, where its output is checked, and those within {CLOSE} times its best again on"
    f" all rows. A peer that then takes over {CLOSE} times the other's time is not run again. Pipeyard's output is"
    " checked on all rows."
)


@dataclass(frozen=True)
class Job:
    data: Dataset
    source_format: str
    target_format: str
    # Gives the input, where that is not the table's one file of `source_format`.
    layout: Callable[[Dataset], Path] | None = None
    from_stdin: bool = False
    partition_by: str | None = None
    # Precision and scale by column, which every tool is given.
    decimals: dict[str, tuple[int, int]] | None = None


@dataclass(frozen=True)
class Result:
    case: str
    target_format: str
    input_bytes: int
    costs: dict[str, Cost]
    output_bytes: dict[str, int]
    ways: dict[str, str]
    peer_faults: dict[str, str]
    serial_share: float

    @property
    def ratio(self) -> float:
        return min(self.costs[peer].wall for peer in PEERS) / self.costs[US].wall


class Runs:
    """Runs of one job, each in an emptied folder."""

    def __init__(self, job: Job) -> None:
        self.job, bench = job, job.data.bench
        self.source = job.layout(job.data) if job.layout else job.data.file(job.source_format)
        self.target = bench.folder / ("out" if job.partition_by else f"out.{job.target_format}")
        self.bench = replace(bench, stdin=self.source if job.from_stdin else None)
        self.task = Task(str(self.source), str(self.target), job.from_stdin, job.partition_by, job.decimals)

    def pipeyard(self) -> Cost:
        job = self.job
        source: Json = {"path": "-" if job.from_stdin else str(self.source)}
        emitter: Json = {"path": str(self.target)}
        if job.decimals:
            source["schema"] = {name: f"decimal({digits},{scale})" for name, (digits, scale) in job.decimals.items()}
        if job.partition_by:
            emitter = {"path": f"{self.target}/", "partitionBy": [job.partition_by]}
        reads, writes = (name.partition(".")[0] for name in (job.source_format, job.target_format))
        spec = {"source": {f"{reads}-source": source}, "emitters": {"out": {f"{writes}-emitter": emitter}}}
        self.bench.clear()
        return self.bench.pipeyard("run", self.bench.write_spec(spec))

    def peer(self, peer: str, way: str) -> Cost:
        self.bench.clear()
        return self.bench.peer("convert.py", peer, way, json.dumps(asdict(self.task)))

    def fault(self) -> str | None:
        """What is wrong with the last run's output."""
        has_json = "jsonl" in self.job.source_format + self.job.target_format
        return verify.difference(self.target, self.job.data.table(), dates_may_be_text=has_json)

    def input_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.source.parent.glob(self.source.name))

    def output_bytes(self) -> int:
        return sum(path.stat().st_size for path in [self.target, *self.target.rglob("*")] if path.is_file())


def close_to_best(costs: dict[str, Cost]) -> list[str]:
    best = min(cost.wall for cost in costs.values())
    return [name for name, cost in costs.items() if cost.wall <= max(CLOSE * best, best + CLOSE_SECONDS)]


def first_run(full: Runs, trial: Runs, peer: str) -> tuple[str, Cost, int, str | None]:
    """A peer's fastest way, with its cost, the size of its output and what is wrong with that."""
    costs, sizes, faults = {}, {}, {}
    for way in trial.task.ways(peer):
        costs[way] = trial.peer(peer, way)
        if way in close_to_best(costs):
            faults[way] = trial.fault()
    costs = {way: costs[way] for way in close_to_best(costs)}
    for way in costs:
        costs[way] = full.peer(peer, way)
        sizes[way] = full.output_bytes()
    way = min(costs, key=lambda way: costs[way].wall)
    return way, costs[way], sizes[way], faults[way]


def compare(case: str, job: Job) -> Result:
    full, trial = Runs(job), Runs(replace(job, data=job.data.tenth()))
    first, sizes, ways, faults = {US: full.pipeyard()}, {US: full.output_bytes()}, {}, {}
    if fault := full.fault():
        raise BenchError(f"{case}: Pipeyard's output is wrong: {fault}")
    summary = full.bench.summary()
    serial_share = summary["serialSeconds"] / summary["cpuSeconds"] if summary["cpuSeconds"] else 0.0
    for peer in PEERS:
        ways[peer], first[peer], sizes[peer], fault = first_run(full, trial, peer)
        if fault:
            faults[peer] = fault

    rivals = {peer: partial(full.peer, peer, ways[peer]) for peer in close_to_best({p: first[p] for p in PEERS})}
    contenders: dict[str, Callable[[], Cost]] = {US: full.pipeyard, **rivals}
    runs = {tool: [cost] for tool, cost in first.items()}
    for _ in range(full.bench.repeats - 1):
        for tool, contender in contenders.items():
            runs[tool].append(contender())
    costs = {tool: median(runs[tool]) for tool in TOOLS}
    return Result(case, job.target_format, full.input_bytes(), costs, sizes, ways, faults, serial_share)


def compare_all(bench: Bench, jobs: dict[str, Job]) -> list[Result]:
    return [compare(case, job) for case, job in jobs.items() if bench.begins(case)]


def print_results(large: list[Result], small: list[Result]) -> None:
    results = large + small
    print_table(
        ["Job", "Input MB", *(f"{tool} s" for tool in TOOLS), "Times the faster peer's speed", "Serial share"],
        [
            [
                result.case,
                megabytes(result.input_bytes),
                *(f"{result.costs[tool].wall:.3f}" for tool in TOOLS),
                f"{result.ratio:.2f}",
                f"{result.serial_share:.0%}",
            ]
            for result in results
        ],
    )
    if large:
        mean = statistics.geometric_mean(result.ratio for result in large)
        worst = min(large, key=lambda result: result.ratio)
        scope = ", without the small inputs" if small else ""
        print(f"\nGeometric mean{scope}: {mean:.2f}. Worst job: {worst.case}, {worst.ratio:.2f}.")
    if parquet := [result.output_bytes for result in large if result.target_format == "parquet"]:
        for peer in PEERS:
            shares = [sizes[US] / sizes[peer] for sizes in parquet]
            mean = statistics.geometric_mean(shares)
            print(
                f"Pipeyard's Parquet files are {mean:.2f} times the size of those of {peer}, {max(shares):.2f} at most."
            )
    for result in results:
        for peer, fault in result.peer_faults.items():
            print(f"The output of {peer} for {result.case} is wrong, and its time still counts: {fault}.")
    print_table(
        [f"Job ({' / '.join(TOOLS)})", "CPU s", "Peak MB", "Output MB", "The peers' fastest ways"],
        [
            [
                result.case,
                " / ".join(f"{result.costs[tool].cpu:.2f}" for tool in TOOLS),
                " / ".join(megabytes(result.costs[tool].peak_bytes) for tool in TOOLS),
                " / ".join(megabytes(result.output_bytes[tool]) for tool in TOOLS),
                " / ".join(result.ways[peer] for peer in PEERS),
            ]
            for result in results
        ],
    )
