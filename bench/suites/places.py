"""Arrow IPC, S3 and paged HTTP, beside Polars."""

import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import polars as pl
from pyarrow import fs

from bench import verify
from bench.contest import US, Row, compare, print_cases
from bench.harness import Bench, BenchError, Cost, Json
from bench.peers import move
from bench.servers import minio
from bench.tables import ROWS_A_SMALL_FILE, Dataset

BUCKET, PAGE_ROWS = "bench", 1000


def copy(bench: Bench, case: str, data: Dataset, source: str, target: str, s3: fs.S3FileSystem | None = None) -> Row:
    """With `s3`, each run writes under a new prefix there. A target with no ending is partitioned by store."""
    partition, places = [] if "." in target else ["store"], []

    def place() -> str:
        places.append(f"{BUCKET}/{uuid.uuid4().hex}")
        return (f"s3://{places[-1]}/" if s3 else "") + target + ("/" if partition else "")

    def ours() -> Cost:
        reads: Json = {f"{Path(source).suffix[1:]}-source": {"path": source}}
        if source.startswith("http:"):
            reads = {"http-source": {"url": source, "pagination": {"type": "link-header"}}}
        writes = {f"{Path(target).suffix[1:] or 'parquet'}-emitter": {"path": place(), "partitionBy": partition}}
        return bench.pipeyard("run", bench.write_spec({"source": reads, "emitters": {"out": writes}}))

    def theirs(way: str) -> Cost:
        return bench.peer("move.py", way, source, place(), *partition)

    def check(tool: str) -> None:
        if s3:
            fs.copy_files(places[-1], str(bench.folder), source_filesystem=s3)
            s3.delete_dir(places[-1])
        if fault := verify.difference(bench.folder / target, data.table(), dates_may_be_text=True):
            raise BenchError(f"{case}: the output of {tool} is wrong: {fault}")

    ways: dict[str, Callable[[], Cost]] = {way: partial(theirs, way) for way in move.WAYS}
    return compare(bench, case, {US: ours, "Polars": ways[bench.fastest(ways)]}, check)


@contextmanager
def paged(rows: pl.DataFrame) -> Iterator[str]:
    """Serves the rows as JSON arrays that link to each other, and gives the first one's URL."""
    pages = [page.write_json().encode() for page in rows.iter_slices(PAGE_ROWS)]

    class Pages(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            number = int(self.path[1:])
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(pages[number])))
            if number + 1 < len(pages):
                self.send_header("Link", f'</{number + 1}>; rel="next"')
            self.end_headers()
            self.wfile.write(pages[number])

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/0"
        server.shutdown()


def run(bench: Bench) -> None:
    print(
        f"\nPolars {version('polars')}, which is given the types of dates, and whose times leave out starting Python."
        " MinIO and the HTTP server share the processor."
    )
    mixed, keyed = Dataset.scaled(bench, "mixed", 0.4), Dataset.scaled(bench, "keyed")
    small = Dataset(bench, "mixed", bench.scaled(2000 * ROWS_A_SMALL_FILE))
    arrow = bench.cached(f"{mixed.name}.arrow", pl.scan_parquet(mixed.file("parquet")).sink_ipc)
    with minio.running(bench.scratch) as s3, paged(mixed.frame()) as url:
        s3.create_dir(BUCKET)
        inputs = shutil.copytree(small.small_files().parent, bench.scratch / "inputs" / "small").parent
        for name in ("csv", "parquet"):
            shutil.copy(mixed.file(name), inputs / f"in.{name}")
        fs.copy_files(str(inputs), BUCKET, destination_filesystem=s3)

        def job(data: Dataset, source: object, target: str, to_s3: bool = False) -> Callable[[Bench, str], Row]:
            return partial(copy, data=data, source=str(source), target=target, s3=s3 if to_s3 else None)

        cases = {
            "arrow to parquet": job(mixed, arrow, "out.parquet"),
            "csv to arrow": job(mixed, mixed.file("csv"), "out.arrow"),
            "S3 csv to parquet": job(mixed, f"s3://{BUCKET}/in.csv", "out.parquet"),
            "S3 parquet to csv": job(mixed, f"s3://{BUCKET}/in.parquet", "out.csv"),
            f"{bench.scaled(2000):,} small S3 csv to parquet": job(small, f"s3://{BUCKET}/small/*.csv", "out.parquet"),
            "csv to S3 parquet": job(mixed, mixed.file("csv"), "out.parquet", to_s3=True),
            "csv to 1,000 partitions on S3": job(keyed, keyed.file("csv"), "out", to_s3=True),
            f"HTTP pages of {PAGE_ROWS:,} to parquet": job(mixed, url, "out.parquet"),
        }
        print_cases(bench, cases)
