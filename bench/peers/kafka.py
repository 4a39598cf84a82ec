"""Moves JSON messages with confluent-kafka: `kafka.py THREADS read|write BROKER TOPIC FILE`.

Reading parses many messages at a time with pyarrow, and writing prints many rows at a time with Polars, so that Python
handles each message only once. Like Pipeyard, it checks CRCs, and writes idempotently and without compression.
"""

import os
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from confluent_kafka import Consumer, Producer, TopicPartition

MESSAGES_A_BATCH = 100_000


def read(broker: str, topic: str, target: Path) -> None:
    settings = {"group.id": "unused", "enable.auto.commit": False, "check.crcs": True, "fetch.queue.backoff.ms": 2}
    consumer = Consumer({"bootstrap.servers": broker, **settings})
    partitions = [TopicPartition(topic, number, 0) for number in consumer.list_topics(topic).topics[topic].partitions]
    left = sum(consumer.get_watermark_offsets(partition)[1] for partition in partitions)
    consumer.assign(partitions)
    writer = None
    while left:
        values = [message.value() or b"" for message in consumer.consume(min(left, MESSAGES_A_BATCH))]
        left -= len(values)
        parse = pyarrow.json.ParseOptions(explicit_schema=writer.schema if writer else None)
        table = pyarrow.json.read_json(pa.BufferReader(b"\n".join(values)), parse_options=parse)
        writer = writer or pq.ParquetWriter(target, table.schema, compression="snappy")
        writer.write_table(table)
    if writer:
        writer.close()
    consumer.close()


def write(broker: str, topic: str, source: Path) -> None:
    import polars as pl

    settings = {"enable.idempotence": True, "delivery.report.only.error": True}
    producer = Producer({"bootstrap.servers": broker, "queue.buffering.max.messages": 1_000_000, **settings})
    produce = producer.produce
    for batch in pq.ParquetFile(source).iter_batches(MESSAGES_A_BATCH):
        while len(producer) > 5 * MESSAGES_A_BATCH:
            producer.poll(0.001)
        for line in pl.DataFrame(batch).write_ndjson().encode().splitlines():
            produce(topic, line)
    producer.flush()


def main() -> None:
    threads, job, broker, topic, path = sys.argv[1:]
    pa.set_cpu_count(int(threads))
    if job == "write":
        os.environ["POLARS_MAX_THREADS"] = threads
        __import__("polars")
    wall, cpu = time.perf_counter(), time.process_time()
    {"read": read, "write": write}[job](broker, topic, Path(path))
    print(time.perf_counter() - wall, time.process_time() - cpu)


if __name__ == "__main__":
    main()
