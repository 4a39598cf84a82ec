"""JSON messages from Kafka to Parquet and back, beside confluent-kafka. The broker shares the processor."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

import pyarrow.parquet as pq
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench import verify
from bench.harness import Bench, BenchError, Cost, megabytes, print_table
from bench.servers.kafka import broker
from bench.tables import Dataset

US, PEER = "Pipeyard", "confluent-kafka"
PARTITIONS = 4


class Jobs:
    def __init__(self, bench: Bench, address: str) -> None:
        self.bench, self.address = bench, address
        self.admin = AdminClient({"bootstrap.servers": address})
        self.names = (f"topic-{number}" for number in itertools.count())
        self.data = Dataset.scaled(bench, "mixed")
        self.output = bench.folder / "out.parquet"

    @contextmanager
    def topic(self) -> Iterator[str]:
        name = next(self.names)
        self.admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
        yield name
        self.admin.delete_topics([name])[name].result()

    def write(self, tool: str, topic: str) -> Cost:
        if tool == US:
            return self.bench.pipeyard("copy", self.data.file("parquet"), f"kafka://{self.address}/{topic}")
        return self.bench.peer("kafka.py", "write", self.address, topic, self.data.file("parquet"))

    def write_anew(self, tool: str) -> Cost:
        with self.topic() as topic:
            return self.write(tool, topic)

    def read(self, tool: str, topic: str) -> Cost:
        if tool == US:
            return self.bench.pipeyard("copy", f"kafka://{self.address}/{topic}", self.output)
        return self.bench.peer("kafka.py", "read", self.address, topic, self.output)

    def check(self, writer: str, reader: str, topic: str) -> None:
        """Fills the topic with one tool and reads it with the other, which also warms the broker up."""
        self.bench.clear()
        self.write(writer, topic)
        self.read(reader, topic)
        pq.write_table(pq.read_table(self.output).sort_by("id"), self.output)
        if fault := verify.difference(self.output, self.data.table(), dates_may_be_text=True):
            raise BenchError(f"what {writer} wrote and {reader} read is wrong: {fault}")


def compare(bench: Bench, case: str, job: Callable[[str], Cost]) -> list[list[str]]:
    if not bench.begins(case):
        return []
    ours, theirs = bench.interleaved({tool: partial(job, tool) for tool in (US, PEER)}).values()
    walls = [f"{ours.wall:.2f}", f"{theirs.wall:.2f}", f"{theirs.wall / ours.wall:.2f}"]
    peaks = f"{megabytes(ours.peak_bytes)} / {megabytes(theirs.peak_bytes)}"
    return [[case, *walls, f"{ours.cpu:.2f} / {theirs.cpu:.2f}", peaks]]


def run(bench: Bench) -> None:
    with broker(bench.scratch / "broker") as address:
        jobs = Jobs(bench, address)
        print(
            f"\n{jobs.data.rows:,} messages of the mixed table in {PARTITIONS} partitions. The peer is {PEER}"
            f" {version(PEER)}, with pyarrow to parse JSON and Polars to print it. Its times leave out starting Python."
        )
        with jobs.topic() as topic:
            jobs.check(US, PEER, topic)
        with jobs.topic() as topic:
            jobs.check(PEER, US, topic)
            rows = compare(bench, "Kafka JSON to Parquet", partial(jobs.read, topic=topic))
        rows += compare(bench, "Parquet to Kafka JSON", jobs.write_anew)
    print_table(["Job", f"{US} s", f"{PEER} s", "Times the peer's speed", "CPU s", "Peak MB"], rows)
