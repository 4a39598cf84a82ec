"""Times one job by Pipeyard and by any peers, as a row of a table."""

from collections.abc import Callable
from functools import partial

from bench.harness import Bench, Cost, megabytes, print_table

US = "Pipeyard"
Row = list[str]


def compare(bench: Bench, case: str, tools: dict[str, Callable[[], Cost]], check: Callable[[str], None]) -> Row:
    """Checks the output of every run, outside its time."""
    shares = []

    def checked(tool: str) -> Cost:
        cost = tools[tool]()
        check(tool)
        if tool == US:
            shares.append(bench.summary()["serialSeconds"] / bench.summary()["cpuSeconds"])
        return cost

    costs = bench.interleaved({tool: partial(checked, tool) for tool in tools})
    ours, *peers = costs.values()
    return [
        case,
        " / ".join(costs),
        " / ".join(f"{cost.wall:.3f}" for cost in costs.values()),
        f"{min(peer.wall for peer in peers) / ours.wall:.2f}",
        " / ".join(f"{cost.cpu:.2f}" for cost in costs.values()),
        " / ".join(megabytes(cost.peak_bytes) for cost in costs.values()),
        f"{max(shares):.0%}",
    ]


def print_cases(bench: Bench, cases: dict[str, Callable[[Bench, str], Row]]) -> None:
    print_table(
        ["Job", "Tools", "Seconds", "Times the faster peer's speed", "CPU s", "Peak MB", "Serial share"],
        [job(bench, case) for case, job in cases.items() if bench.begins(case)],
    )
