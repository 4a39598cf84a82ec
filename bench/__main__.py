"""Runs benchmark suites and prints their results as Markdown."""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import sys
import tempfile
from pathlib import Path

from bench import suites
from bench.harness import Bench, BenchError


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--scale", type=float, default=1.0, metavar="X", help="multiplies the size of the inputs")
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="timed runs to take the median of")
    parser.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="regex on the cases' names")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="for every tool")
    parser.add_argument("--work", type=Path, default=Path("/dev/shm/pipeyard-bench"), help="keeps inputs between runs")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}: there are {', '.join(known)}")
    if min(options.scale, options.repeats, options.threads) <= 0:
        parser.error("--scale, --repeats and --threads must be above 0")
    binary = Path(os.environ.get("PIPEYARD", "target/release/pipeyard")).resolve()
    if not binary.is_file():
        parser.error(f"{binary} is missing: run `make build`, or set PIPEYARD")

    inputs = options.work.resolve() / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    print(f"{processor()}, {options.threads} threads, scale {options.scale:g}, median of {options.repeats}.")
    for name in options.suites or known:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=inputs.parent) as scratch:
            bench = Bench(binary, inputs, Path(scratch), options.scale, options.repeats, options.threads, options.only)
            try:
                importlib.import_module(f"bench.suites.{name}").run(bench)
            except BenchError as error:
                sys.exit(f"{name}: {error}")


if __name__ == "__main__":
    main()
