"""Moves a Redis stream to or from Parquet with redis-py, hiredis and pyarrow: `redis_stream.py THREADS JOB URL FILE`.

Like Pipeyard, it keeps a stream's values as text, and acknowledges entries only once the file is written.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import redis
from redis.utils import HIREDIS_AVAILABLE

STREAM = "events"
GROUP = "bench"
COUNT = 2000
GROUP_ROWS = 100_000


def pages(client: Any, in_group: bool) -> Iterator[list[Any]]:
    # Its own reshaping of replies costs redis-py more than it saves us.
    for command in ("XREAD", "XREADGROUP"):
        client.set_response_callback(command, lambda reply, **_: reply)
    last = "0"
    while reply := (
        client.xreadgroup(GROUP, "peer", {STREAM: ">"}, count=COUNT)
        if in_group
        else client.xread({STREAM: last}, count=COUNT)
    ):
        entries = reply[0][1]
        last = entries[-1][0]
        yield entries


def read(client: Any, path: str, in_group: bool) -> None:
    ids, batches, writer = [], [], None
    for entries in pages(client, in_group):
        if in_group:
            ids.append([entry[0] for entry in entries])
        # Every entry has the same fields in the same order, which this peer is allowed to know.
        names = [name.decode() for name in entries[0][1][::2]]
        columns = list(zip(*(entry[1][1::2] for entry in entries), strict=True))
        batches.append(pa.record_batch([pa.array(column, pa.string()) for column in columns], names))
        writer = writer or pq.ParquetWriter(path, batches[0].schema, compression="snappy")
        if len(batches) * COUNT >= GROUP_ROWS:
            writer.write_table(pa.Table.from_batches(batches))
            batches.clear()
    assert writer is not None, "the stream is empty"
    if batches:
        writer.write_table(pa.Table.from_batches(batches))
    writer.close()
    for page in ids:
        client.xack(STREAM, GROUP, *page)


def write(client: Any, path: str) -> None:
    for batch in pq.ParquetFile(path).iter_batches(COUNT):
        pipeline = client.pipeline(transaction=False)
        for row in batch.to_pylist():
            pipeline.xadd(STREAM, row)
        pipeline.execute()


def main() -> None:
    threads, job, url, path = sys.argv[1:]
    assert HIREDIS_AVAILABLE, "hiredis is not installed"
    pa.set_cpu_count(int(threads))
    client = redis.Redis.from_url(url, protocol=2)
    client.ping()
    jobs: dict[str, Callable[[], None]] = {
        "read": lambda: read(client, path, in_group=False),
        "read-group": lambda: read(client, path, in_group=True),
        "write": lambda: write(client, path),
    }
    wall, cpu = time.perf_counter(), time.process_time()
    jobs[job]()
    print(time.perf_counter() - wall, time.process_time() - cpu)


if __name__ == "__main__":
    main()
