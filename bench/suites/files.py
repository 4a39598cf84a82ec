"""Conversions between CSV, JSON Lines and Parquet, beside DuckDB and Polars."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

from bench import verify
from bench.harness import Bench, BenchError, Cost, megabytes, print_table
from bench.peers import convert
from bench.tables import SHAPES, Dataset

JOBS = [("csv", "parquet"), ("jsonl", "parquet"), ("csv", "jsonl"), ("parquet", "csv"), ("parquet", "jsonl")]
US = "Pipeyard"
PEERS = ["DuckDB", "Polars"]
TOOLS = [US, *PEERS]
SMALL_ROWS = 1000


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


def compare(bench: Bench, case: str, data: Dataset, source_format: str, target_format: str) -> Result:
    source, target, expected = data.file(source_format), bench.folder / f"out.{target_format}", data.table()
    contenders: dict[str, Callable[[], Cost]] = {US: partial(bench.pipeyard, "copy", source, target, "--overwrite")}
    ways = {}
    for peer, choices in convert.ways(source_format).items():
        runs = {way: partial(bench.peer, "convert.py", peer, way, source, target) for way in choices}
        ways[peer] = bench.fastest(runs)
        contenders[peer] = runs[ways[peer]]

    output_bytes, faults = {}, {}
    for tool, contender in contenders.items():
        bench.clear()
        contender()
        output_bytes[tool] = target.stat().st_size
        if fault := verify.difference(target, expected, dates_may_be_text="jsonl" in (source_format, target_format)):
            faults[tool] = fault
        if tool == US:
            summary = bench.summary()
    if US in faults:
        raise BenchError(f"{case}: Pipeyard's output is wrong: {faults[US]}")
    serial_share = summary["serialSeconds"] / summary["cpuSeconds"] if summary["cpuSeconds"] else 0.0
    costs = bench.interleaved(contenders)
    return Result(case, target_format, source.stat().st_size, costs, output_bytes, ways, faults, serial_share)


def compare_all(bench: Bench, label: str, data: Dataset) -> list[Result]:
    cases = {f"{label} {job[0]} to {job[1]}": job for job in JOBS if set(job) <= set(SHAPES[data.shape].formats)}
    return [compare(bench, case, data, *job) for case, job in cases.items() if bench.begins(case)]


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
        print(f"\nGeometric mean, without the small inputs: {mean:.2f}. Worst job: {worst.case}, {worst.ratio:.2f}.")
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


def memory_growth(bench: Bench, source_format: str, target_format: str) -> list[str]:
    data = Dataset.scaled(bench, "mixed")

    def copy(times: int) -> Cost:
        cost = bench.pipeyard("copy", data.repeated(source_format, times), f"out.{target_format}", "--overwrite")
        bench.expect(written=data.rows * times)
        return cost

    once, tenfold = bench.interleaved({"1x": partial(copy, 1), "10x": partial(copy, 10)}).values()
    return [megabytes(once.peak_bytes), megabytes(tenfold.peak_bytes), f"{tenfold.peak_bytes / once.peak_bytes:.2f}"]


def run(bench: Bench) -> None:
    print(
        f"\nDuckDB {version('duckdb')} and Polars {version('polars')}. Pipeyard's times are of its whole process. The"
        " peers' times leave out starting Python, importing and connecting, but their peak memory includes that."
    )
    large = [result for shape in SHAPES for result in compare_all(bench, shape, Dataset.scaled(bench, shape))]
    print_results(large, compare_all(bench, "small", Dataset(bench, "mixed", SMALL_ROWS)))
    cases = {f"memory {job[0]} to {job[1]}": job for job in [("csv", "parquet"), ("parquet", "csv")]}
    print_table(
        ["Pipeyard on the mixed table", "Peak MB at 1x", "Peak MB at 10x", "Growth"],
        [[case, *memory_growth(bench, *job)] for case, job in cases.items() if bench.begins(case)],
    )
