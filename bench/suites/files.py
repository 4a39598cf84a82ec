"""Conversions between CSV, JSON Lines and Parquet, beside DuckDB and Polars."""

from bench.comparison import METHOD, Job, compare_all, print_results
from bench.harness import Bench, megabytes, print_table
from bench.tables import Dataset

JOBS = [("csv", "parquet"), ("jsonl", "parquet"), ("csv", "jsonl"), ("parquet", "csv"), ("parquet", "jsonl")]
SHAPES = ["mixed", "wide", "text", "nested"]
SMALL_ROWS = 1000


def jobs(label: str, data: Dataset) -> dict[str, Job]:
    fitting = [job for job in JOBS if data.shape != "nested" or "csv" not in job]
    return {f"{label} {source} to {target}": Job(data, source, target) for source, target in fitting}


def memory_growth(bench: Bench, source_format: str, target_format: str) -> list[str]:
    data = Dataset.scaled(bench, "mixed")

    def peak(times: int) -> float:
        bench.clear()
        source = data.repeated(source_format, times) if times > 1 else data.file(source_format)
        cost = bench.pipeyard("copy", source, f"out.{target_format}")
        bench.expect(written=data.rows * times)
        return cost.peak_bytes

    once, tenfold = peak(1), peak(10)
    return [megabytes(once), megabytes(tenfold), f"{tenfold / once:.2f}"]


def run(bench: Bench) -> None:
    print(f"\n{METHOD}")
    large = {case: job for shape in SHAPES for case, job in jobs(shape, Dataset.scaled(bench, shape)).items()}
    print_results(compare_all(bench, large), compare_all(bench, jobs("small", Dataset(bench, "mixed", SMALL_ROWS))))
    cases = {f"memory {job[0]} to {job[1]}": job for job in [("csv", "parquet"), ("parquet", "csv")]}
    print_table(
        ["Pipeyard on the mixed table, one run each", "Peak MB at 1x", "Peak MB at 10x", "Growth"],
        [[case, *memory_growth(bench, *job)] for case, job in cases.items() if bench.begins(case)],
    )
