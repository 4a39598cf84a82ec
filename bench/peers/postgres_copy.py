"""Moves a table between PostgreSQL and Parquet: `postgres_copy.py THREADS WAY URL TABLE FILE`."""

import os
import sys
import time
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

Job = Callable[[], object]


def with_adbc(way: str, url: str, table: str, file: str) -> Job:
    from adbc_driver_postgresql import dbapi

    connection = dbapi.connect(url)
    cursor = connection.cursor()

    def read() -> None:
        cursor.execute(f"select * from {table}")
        batches = cursor.fetch_record_batch()
        with pq.ParquetWriter(file, batches.schema, compression="snappy") as writer:
            for batch in batches:
                writer.write_batch(batch)

    def write() -> None:
        source = pq.ParquetFile(file)
        cursor.adbc_ingest(
            table, pa.RecordBatchReader.from_batches(source.schema_arrow, source.iter_batches()), "append"
        )
        connection.commit()

    def job() -> None:
        with connection, cursor:
            read() if way == "adbc-read" else write()

    return job


def with_connectorx(threads: int, way: str, url: str, table: str, file: str) -> Job:
    import connectorx

    def job() -> None:
        query = f"select * from {table}"
        if way == "connectorx-split":
            rows = connectorx.read_sql(url, query, return_type="arrow", partition_on="id", partition_num=threads)
        else:
            rows = connectorx.read_sql(url, query, return_type="arrow")
        pq.write_table(rows, file, compression="snappy")

    return job


def main() -> None:
    threads, way, url, table, file = sys.argv[1:]
    os.environ["RAYON_NUM_THREADS"] = threads
    pa.set_cpu_count(int(threads))
    is_adbc = way.startswith("adbc")
    job = with_adbc(way, url, table, file) if is_adbc else with_connectorx(int(threads), way, url, table, file)
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    print(time.perf_counter() - wall, time.process_time() - cpu)


if __name__ == "__main__":
    main()
