"""What running Pipeyard costs: latency, idling, sharding, the plugin boundary and starting."""

import itertools
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench import verify
from bench.harness import HERE, Bench, BenchError, Cost, Json, print_table, wait_until
from bench.servers.kafka import broker
from bench.servers.local import conda
from bench.tables import Dataset

RATE, TICKS_A_SECOND, PARTITIONS = 50_000, 200, 4
MESSAGE = b'{"id":%d,"sent_us":%d,"status":"paid","email":"customer@example.com","amount":19.99,"is_gift":false}'
SHARDS = 8
MILLER = "miller=6.21.0"
# What was measured, the result, and its target.
Row = list[str]


def seconds(bench: Bench, full: int) -> int:
    return max(2, bench.scaled(full))


def check(output: Path, data: Dataset) -> None:
    if fault := verify.difference(output, data.table(), dates_may_be_text=True):
        raise BenchError(f"Pipeyard's {output.name} is wrong: {fault}")


def idle_row(bench: Bench, case: str, pid: int) -> Row:
    def cpu_seconds() -> float:
        user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    # The checkpoint of the last records is not idling.
    time.sleep(2)
    before, span = cpu_seconds(), seconds(bench, 10)
    time.sleep(span)
    return [case, f"{(cpu_seconds() - before) / span:.1%} of a core, over {span} s", "under 1%"]


class Relay:
    """Two topics, and a pipeline from one to the other."""

    def __init__(self, address: str) -> None:
        client: Json = {"bootstrap.servers": address}
        # The broker stamps each message's arrival, so no consumer has to run beside the pipeline.
        stamped = {"message.timestamp.type": "LogAppendTime"}
        admin = AdminClient(client)
        for made in admin.create_topics(
            [NewTopic(name, PARTITIONS, config=stamped) for name in ("in", "out")]
        ).values():
            made.result()
        self.producer = Producer({**client, "linger.ms": 1})
        self.consumer = Consumer({**client, "group.id": "unused", "enable.auto.commit": False})
        self.partitions = [TopicPartition("out", number, 0) for number in range(PARTITIONS)]
        self.sent = 0
        self.spec: Json = {
            "source": {"kafka-source": {"brokers": [address], "topic": "in", "groupId": "relay"}},
            "emitters": {"out": {"kafka-emitter": {"brokers": [address], "topic": "out"}}},
            "checkpoint": {"path": "state"},
        }

    def send(self, ticks: int) -> None:
        """Sends a burst at each tick, to one partition after another."""
        start, produce, burst = time.monotonic(), self.producer.produce, RATE // TICKS_A_SECOND
        for tick in range(ticks):
            time.sleep(max(0.0, start + tick / TICKS_A_SECOND - time.monotonic()))
            now, partition = time.time_ns() // 1000, tick % PARTITIONS
            for number in range(self.sent, self.sent + burst):
                produce("in", MESSAGE % (number, now), None, partition)
            self.sent += burst
            self.producer.poll(0)
        self.producer.flush()

    def arrived(self) -> int:
        return sum(self.consumer.get_watermark_offsets(partition)[1] for partition in self.partitions)

    def has_caught_up(self) -> bool:
        return self.arrived() >= self.sent

    def arrivals(self) -> pl.DataFrame:
        self.consumer.assign(self.partitions)
        left, frames = self.arrived(), []
        while left:
            if not (messages := self.consumer.consume(min(left, 100_000), 30)):
                raise BenchError("the relayed messages cannot be read back")
            left -= len(messages)
            frame = pl.read_ndjson(b"\n".join(message.value() or b"" for message in messages))
            stamps = pl.Series([message.timestamp()[1] for message in messages])
            frames.append(frame.select("id", "sent_us", arrived_ms=stamps))
        found = pl.concat(frames).sort("id")
        if not np.array_equal(found["id"], np.arange(self.sent)):
            raise BenchError(f"{self.sent:,} messages were sent, and the {len(found):,} that arrived are not those")
        return found


def latency_row(case: str, arrivals: pl.DataFrame) -> Row:
    sent_ms = arrivals["sent_us"].to_numpy() / 1000
    # The broker's stamps are cut to whole milliseconds.
    median, p99, most = np.percentile(arrivals["arrived_ms"].to_numpy() + 0.5 - sent_ms, [50, 99, 100])
    span = (sent_ms[-1] - sent_ms[0]) / 1000 + 1 / TICKS_A_SECOND
    result = f"p50 {median:.0f} ms, p99 {p99:.0f} ms, at most {most:.0f} ms"
    return [f"{case}, {len(sent_ms) / span:,.0f} messages a second for {span:.0f} s", result, "p99 under 50 ms"]


def kafka(bench: Bench, case: str) -> list[Row]:
    with broker(bench.scratch / "broker") as address:
        relay = Relay(address)
        with bench.endless(relay.spec) as process:
            # The pipeline joins its group, the broker's JIT warms up, and the last load is the measured one.
            for ticks in (1, seconds(bench, 10) * TICKS_A_SECOND, seconds(bench, 20) * TICKS_A_SECOND):
                before = relay.sent
                relay.send(ticks)
                wait_until("the messages to be relayed", process, relay.has_caught_up)
            idle = idle_row(bench, f"Idle CPU, {case}", process.pid)
        arrivals = relay.arrivals()[before:]
        relay.consumer.close()
        # Or it would go on calling a broker that has gone.
        del relay
    return [latency_row(f"Latency, {case}", arrivals), idle]


def followed_folder(bench: Bench, case: str, files: int) -> list[Row]:
    source, target = bench.folder / "in", bench.folder / "out"
    source.mkdir()
    for number in range(files):
        (source / f"{number}.jsonl").write_text(f'{{"id": {number}}}\n')
    spec = {
        "source": {"jsonl-source": {"path": "in/", "follow": True}},
        "emitters": {"out": {"jsonl-emitter": {"path": "out/", "maxFileAgeMs": 100}}},
        "checkpoint": {"path": "state"},
    }

    def lines() -> int:
        return sum(part.read_text().count("\n") for part in target.glob("part-*.jsonl"))

    with bench.endless(spec) as process:
        wait_until("the files to be read", process, lambda: lines() == files)
        row = idle_row(bench, case, process.pid)
        (source / "late.jsonl").write_text('{"id": -1}\n')
        wait_until("a late file to be read", process, lambda: lines() == files + 1)
    return [row]


def shards(bench: Bench, case: str, source_format: str, times: int) -> list[Row]:
    data = Dataset.scaled(bench, "mixed")
    source = data.repeated(source_format, times) if times > 1 else data.file(source_format)
    spec = {
        "source": {f"{source_format}-source": {"path": str(source)}},
        "emitters": {"out": {"parquet-emitter": {"path": "out/"}}},
    }

    def sharded() -> Cost:
        costs = [bench.pipeyard("run", bench.write_spec(spec), f"--shard={index}/{SHARDS}") for index in range(SHARDS)]
        return Cost(sum(c.wall for c in costs), sum(c.cpu for c in costs), max(c.peak_bytes for c in costs))

    costs = bench.interleaved({"one": lambda: bench.pipeyard("run", bench.write_spec(spec)), "shards": sharded})
    # The last run's output is still there.
    if times == 1:
        check(bench.folder / "out", data)
    elif pl.scan_parquet(bench.folder / "out").group_by("id").len().collect()["len"].to_list() != [times] * data.rows:
        raise BenchError("the shards' output has other rows")
    one, many = costs["one"].cpu, costs["shards"].cpu
    return [[case, f"{many / one - 1:+.0%}: {many:.2f} against {one:.2f} CPU s", "within 15%"]]


def libraries(bench: Bench) -> dict[str, Path]:
    """The plugins that the binary loads from files."""
    listed = itertools.takewhile(bool, bench.measure(bench.binary, "plugins", "list")[1])
    return {line.split()[0]: Path(line[line.index("/") :]) for line in listed if line.endswith((".so", ".dylib"))}


def boundary(bench: Bench, case: str, source_format: str, target_format: str) -> list[Row]:
    """One copy of the binary runs with that library alone, and with none, so that other plugins cost neither."""
    data, target = Dataset.scaled(bench, "mixed", 0.4), bench.folder / f"out.{target_format}"
    alone, installed = replace(bench, binary=Path(shutil.copy(bench.binary, bench.scratch))), libraries(bench)
    if "files" not in installed or "files" in libraries(alone):
        raise BenchError("the files plugin's library must be in the plugins folder beside the binary, and only there")
    folder = bench.scratch / "only-files"
    folder.mkdir(mode=0o755, exist_ok=True)
    shutil.copy(installed["files"], folder)
    copy = partial(alone.pipeyard, "copy", data.file(source_format), target)
    contenders = {"library": partial(copy, "--plugins", folder), "linked": copy}
    for contender in contenders.values():
        bench.clear()
        contender()
        check(target, data)
    runs = 7 * bench.repeats
    library, linked = replace(bench, repeats=runs).interleaved(contenders).values()
    wall = f"{library.wall / linked.wall - 1:+.1%}: {library.wall:.3f} against {linked.wall:.3f} s"
    return [[f"{case}, {runs} runs", f"{wall}; CPU {library.cpu / linked.cpu - 1:+.1%}", "within 2%"]]


def small_copy(bench: Bench, case: str) -> list[Row]:
    manifests = HERE.parent.glob("plugins/*/Cargo.toml")
    shipped = {manifest.parent.name for manifest in manifests if "cdylib" in manifest.read_text()}
    plugins = f"{len(shipped & set(libraries(bench)))} of {len(shipped)} plugins installed"
    data, target = Dataset(bench, "mixed", 1000), bench.folder / "out.jsonl"
    miller = [conda(MILLER) / "bin" / "mlr", "--icsv", "--ojsonl", "--from", data.file("csv")]
    contenders: dict[str, Callable[[], Cost]] = {
        "Pipeyard": lambda: bench.measure(bench.binary, "copy", data.file("csv"), target)[0],
        "Miller": lambda: bench.measure(*miller, "tee", target, "then", "nothing")[0],
    }
    contenders["Pipeyard"]()
    check(target, data)
    bench.clear()
    contenders["Miller"]()
    # Miller has no nulls, and writes booleans as strings.
    if pl.read_ndjson(target, schema={"id": pl.Int64})["id"].to_list() != list(range(data.rows)):
        raise BenchError("Miller's output has other rows")
    runs = 30 * bench.repeats
    ours, theirs = (cost.wall * 1000 for cost in replace(bench, repeats=runs).interleaved(contenders).values())
    result = f"{ours / theirs:.2f} of its time: {ours:.1f} against {theirs:.1f} ms"
    return [[f"{case}, {plugins}, {runs} runs", result, "at most 0.5"]]


def run(bench: Bench) -> None:
    print(
        "\nLatency is from the call that sends a message to the broker's appending its copy, without transactions, in"
        f" {PARTITIONS} partitions. The broker and the sender share the processor. Shards run one after another."
        " The library's cost is measured with no other plugin installed."
        f" Miller is {MILLER.partition('=')[2]}."
    )
    cases: dict[str, Callable[[Bench, str], list[Row]]] = {
        "Kafka to Kafka": kafka,
        "Idle CPU, a followed folder of 10 files": partial(followed_folder, files=10),
        "Idle CPU, a followed folder of 1,000 files": partial(followed_folder, files=1000),
        **{
            f"{SHARDS} shards against one process, {name} to parquet, {times}x the mixed table": partial(
                shards, source_format=name, times=times
            )
            for name in ("jsonl", "parquet")
            for times in (1, 10)
        },
        "Library against linked in, csv to parquet": partial(boundary, source_format="csv", target_format="parquet"),
        "Library against linked in, parquet to csv": partial(boundary, source_format="parquet", target_format="csv"),
        "1,000 rows of csv to jsonl against Miller": small_copy,
    }
    rows = []
    for case, job in cases.items():
        if bench.begins(case):
            bench.clear()
            rows += job(bench, case)
    print_table(["Measure", "Result", "Target"], rows)
