"""What every suite needs: settings, cached inputs, measured processes and tables."""

import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
Json = dict[str, Any]


class BenchError(Exception):
    """A tool failed or gave a wrong result, so its time means nothing."""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak_bytes: float


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


@dataclass(frozen=True)
class Bench:
    binary: Path
    inputs: Path
    scratch: Path
    scale: float
    repeats: int
    threads: int
    only: re.Pattern[str]
    # A file that reaches every measured process through a pipe.
    stdin: Path | None = None

    @property
    def folder(self) -> Path:
        """Where measured processes run and write."""
        return self.scratch / "run"

    @property
    def common_arguments(self) -> list[object]:
        return ["--quiet", "--threads", self.threads, "--summary", "summary.json"]

    def clear(self) -> None:
        """Empties `folder`, so that no timed run pays for removing the output of the last."""
        if self.folder.exists():
            shutil.rmtree(self.folder)
        self.folder.mkdir()

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def begins(self, case: str) -> bool:
        """Whether `--only` selects this case, which is then announced."""
        if selected := self.only.search(case) is not None:
            print(f"running {case}", file=sys.stderr, flush=True)
        return selected

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """The input file or folder of this name, made only if no earlier run finished making it."""
        path = self.inputs / name
        if not path.exists():
            unfinished = self.scratch / name
            make(unfinished)
            unfinished.rename(path)
        return path

    def measure(self, *command: object, status: int = 0) -> tuple[Cost, list[str]]:
        """The cost of a whole process, and the lines that it printed."""
        words = list(map(str, command))
        launcher = [sys.executable, "-I", "-S", str(HERE / "launch.py"), *words]
        with ExitStack() as stack:
            cat = self.stdin and stack.enter_context(subprocess.Popen(["cat", self.stdin], stdout=subprocess.PIPE))
            stdin = cat.stdout if cat else subprocess.DEVNULL
            done = subprocess.run(launcher, cwd=self.folder, stdin=stdin, capture_output=True, text=True)
        if done.returncode != 0:
            raise BenchError(f"{words[0]} could not be started:\n{done.stderr}")
        *printed, last = done.stdout.splitlines()
        exited, *cost = last.split()
        if int(exited) != status:
            raise BenchError(f"`{' '.join(words)}` exited with {exited}, not {status}:\n{done.stderr}")
        return Cost(*map(float, cost)), printed

    def pipeyard(self, *arguments: object, status: int = 0) -> Cost:
        """Runs `copy` or `run`, after which `summary` describes it."""
        return self.measure(self.binary, *arguments, *self.common_arguments, status=status)[0]

    @contextmanager
    def endless(self, spec: Json) -> Iterator[subprocess.Popen[bytes]]:
        """Runs a pipeline until the block ends, after which `summary` describes it."""
        command = [self.binary, "run", self.write_spec(spec), *self.common_arguments]
        with subprocess.Popen(list(map(str, command)), cwd=self.folder, stdin=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.terminate()
        if process.returncode != 0:
            raise BenchError(f"an endless pipeline exited with {process.returncode}")

    def write_spec(self, spec: Json) -> str:
        (self.folder / "spec.json").write_text(json.dumps(spec))
        return "spec.json"

    def summary(self) -> Json:
        summary: Json = json.loads((self.folder / "summary.json").read_text())
        return summary

    def expect(self, **counts: int) -> None:
        """Checks counts in the last run's summary."""
        summary = self.summary()
        if any(summary[name] != count for name, count in counts.items()):
            raise BenchError(f"expected {counts}, but the summary is {summary}")

    def peer(self, script: str, *arguments: object) -> Cost:
        """Runs a script in `peers/`, which prints the wall and CPU seconds of its work without its imports."""
        cost, printed = self.measure(sys.executable, HERE / "peers" / script, self.threads, *arguments)
        wall, cpu = map(float, printed[-1].split())
        return replace(cost, wall=wall, cpu=cpu)

    def interleaved(self, contenders: Mapping[str, Callable[[], Cost]]) -> dict[str, Cost]:
        """Each contender's median. They take turns, so that a noisy minute costs all of them alike."""
        costs: dict[str, list[Cost]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                self.clear()
                costs[name].append(contender())
        return {name: median(runs) for name, runs in costs.items()}

    def fastest(self, ways: Mapping[str, Callable[[], Cost]]) -> str:
        """The name of the way that wins a short trial."""
        if len(ways) == 1:
            return next(iter(ways))
        costs = replace(self, repeats=min(self.repeats, 2)).interleaved(ways)
        return min(costs, key=lambda way: costs[way].wall)


def wait_until(what: str, process: subprocess.Popen[bytes], has_happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not has_happened():
        if process.poll() is not None or time.monotonic() > deadline:
            raise BenchError(f"waited in vain for {what}")
        time.sleep(0.05)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{0 if size >= 1e7 else 2}f}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print()
        for row in (header, ["---"] * len(header), *rows):
            print(f"| {' | '.join(row)} |", flush=True)
