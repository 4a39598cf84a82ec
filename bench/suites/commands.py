"""The commands that move no data, on small and on large inputs."""

from collections.abc import Callable
from functools import partial

from bench.harness import Bench, Cost, median, megabytes, print_table
from bench.tables import Dataset


def costs(bench: Bench, data: Dataset) -> dict[str, Cost]:
    """Half of the rows break a rule, and so become dead letters."""
    bench.clear()

    def spec(rule: str) -> str:
        return bench.write_spec(
            {
                "source": {"csv-source": {"path": str(data.file("csv"))}},
                "transforms": [{"check-transform": {"rules": {"kept": rule}}}],
                "emitters": {"out": {"parquet-emitter": {"path": "out/"}}},
                "checkpoint": {"path": "state"},
                "on-error": {"policy": "dead-letter", "path": "dlq", "maxRejects": data.rows},
            }
        )

    strict = spec("id % 2 = 0")
    bench.pipeyard("run", strict, status=3)
    commands = {
        "preview, CSV": ["preview", str(data.file("csv"))],
        "preview, Parquet": ["preview", str(data.file("parquet"))],
        "validate": ["validate", strict],
        "checkpoint show": ["checkpoint", "show", strict],
        "dlq list --json": ["dlq", "list", "--json", strict],
        **{" ".join(words): words for words in (["components"], ["schema"], ["plugins", "list"])},
    }
    runs: dict[str, Callable[[], Cost]] = {"run, with nothing new": partial(bench.pipeyard, "run", strict)}

    def whole(words: list[str]) -> Cost:
        return bench.measure(bench.binary, *words)[0]

    runs |= {name: partial(whole, words) for name, words in commands.items()}
    found = {name: median(run() for _ in range(bench.repeats)) for name, run in runs.items()}
    found["dlq replay, once"] = bench.pipeyard("dlq", "replay", spec("true"))
    bench.expect(written=data.rows // 2)
    return found


def run(bench: Bench) -> None:
    print("\nWhole processes, with every plugin installed. Half of the rows are dead letters.")
    sizes = [Dataset(bench, "mixed", 1000), Dataset.scaled(bench, "mixed", 0.04), Dataset.scaled(bench, "mixed", 0.4)]
    columns = [costs(bench, data) for data in sizes]
    print_table(
        ["Command", *(f"ms on {data.rows:,} rows" for data in sizes), "Peak MB on the last"],
        [
            [name, *(f"{column[name].wall * 1000:,.0f}" for column in columns), megabytes(cost.peak_bytes)]
            for name, cost in columns[-1].items()
        ],
    )
