"""A Redis stream to and from Parquet, beside redis-py with hiredis and pyarrow."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import redis

from bench import tables
from bench.harness import Bench, BenchError, Cost, megabytes, print_table
from bench.peers.redis_stream import GROUP, STREAM
from bench.servers.redis import running

ENTRIES = 500_000
US, PEER = "Pipeyard", "redis-py"


class Jobs:
    """Each job checks its own result, outside its time."""

    def __init__(self, bench: Bench, url: str) -> None:
        self.bench, self.url = bench, url
        self.client: Any = redis.Redis.from_url(url, protocol=2, decode_responses=True)
        mixed = tables.mixed(np.random.default_rng(1), bench.scaled(ENTRIES))
        self.table = pa.table({name: mixed[name].cast(pa.string()).fill_null("") for name in mixed.column_names})
        self.input = bench.scratch / "entries.parquet"
        pq.write_table(self.table, self.input)

    def write(self, tool: str) -> Cost:
        self.client.delete(STREAM)
        if tool == US:
            cost = self.bench.pipeyard("copy", self.input, f"{self.url}?stream={STREAM}")
        else:
            cost = self.bench.peer("redis_stream.py", "write", self.url, self.input)
        info = self.client.xinfo_stream(STREAM)
        ends = self.table.take([0, self.table.num_rows - 1]).to_pylist()
        if info["length"] != self.table.num_rows or [info["first-entry"][1], info["last-entry"][1]] != ends:
            raise BenchError(f"{tool} wrote other entries than it was given")
        return cost

    def read(self, tool: str, in_group: bool) -> Cost:
        source = {"url": self.url, "stream": STREAM, "stopAtEnd": True}
        if in_group:
            self.client.xgroup_create(STREAM, GROUP, "0")
            source["group"] = GROUP
        if tool == US:
            emitters = {"out": {"parquet-emitter": {"path": "out.parquet"}}}
            spec = self.bench.write_spec({"source": {"redis-stream-source": source}, "emitters": emitters})
            cost = self.bench.pipeyard("run", spec)
        else:
            cost = self.bench.peer("redis_stream.py", "read-group" if in_group else "read", self.url, "out.parquet")
        if not pq.read_table(self.bench.folder / "out.parquet").cast(self.table.schema).equals(self.table):
            raise BenchError(f"{tool} read other values than the stream has")
        if in_group:
            if self.client.xpending(STREAM, GROUP)["pending"]:
                raise BenchError(f"{tool} left entries pending")
            self.client.xgroup_destroy(STREAM, GROUP)
        return cost


def run(bench: Bench) -> None:
    with running(bench.scratch) as url:
        jobs = Jobs(bench, url)
        print(
            f"\n{jobs.table.num_rows:,} entries of {jobs.table.num_columns} fields. Redis"
            f" {jobs.client.info()['redis_version']} shares the cores. redis-py {version('redis')} has hiredis"
            f" {version('hiredis')}, and its times leave out starting Python, importing and connecting."
        )
        bench.clear()
        jobs.write(US)
        cases: dict[str, Callable[[str], Cost]] = {
            "Redis stream to Parquet": partial(jobs.read, in_group=False),
            "Redis stream to Parquet, in a group": partial(jobs.read, in_group=True),
            "Parquet to Redis stream": jobs.write,
        }
        rows = []
        for case, job in cases.items():
            if bench.begins(case):
                ours, theirs = bench.interleaved({tool: partial(job, tool) for tool in (US, PEER)}).values()
                times = [f"{ours.wall:.2f}", f"{theirs.wall:.2f}", f"{theirs.wall / ours.wall:.2f}"]
                peaks = f"{megabytes(ours.peak_bytes)} / {megabytes(theirs.peak_bytes)}"
                rows.append([case, *times, f"{ours.cpu:.2f} / {theirs.cpu:.2f}", peaks])
    print_table(["Job", f"{US} s", f"{PEER} s", "Times the peer's speed", "CPU s", "Peak MB"], rows)
