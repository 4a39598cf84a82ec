"""A table from PostgreSQL to Parquet and back, beside ADBC, ConnectorX and psql."""

import subprocess
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version

import pyarrow.parquet as pq

from bench.harness import Bench, BenchError, Cost, megabytes, print_table
from bench.servers.postgres import program, running
from bench.tables import Dataset

US = "Pipeyard"
BARE = "one bare binary COPY"
COLUMNS = """id bigint, customer_id bigint, created_at timestamp, ship_date date, status text, email text,
    quantity bigint, amount float8, score float8, is_gift boolean"""


class Jobs:
    def __init__(self, bench: Bench, url: str) -> None:
        self.bench, self.url, self.data = bench, url, Dataset.scaled(bench, "mixed")
        self.psql = [str(program("psql")), url, "-XAtq", "-v", "ON_ERROR_STOP=1", "-c"]
        self.sql(f"create table source ({COLUMNS}); create table target ({COLUMNS})")
        self.sql(self.csv_copy("source"))
        self.sql("vacuum (freeze, analyze) source")
        self.checked: set[str] = set()

    def sql(self, statement: str) -> str:
        return subprocess.run([*self.psql, statement], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def csv_copy(self, table: str) -> str:
        return f"\\copy {table} from '{self.data.file('csv')}' (format csv, header)"

    def is_first(self, way: str) -> bool:
        """Each way's output is checked once."""
        is_first = way not in self.checked
        self.checked.add(way)
        return is_first

    def read(self, way: str) -> Cost:
        if way == BARE:
            return self.bench.measure(*self.psql, "\\copy source to '/dev/null' (format binary)")[0]
        if way == US:
            cost = self.bench.pipeyard("copy", f"{self.url}?table=source", "out.parquet")
        else:
            cost = self.bench.peer("postgres_copy.py", way, self.url, "source", "out.parquet")
        if self.is_first(f"read {way}"):
            found, expected = pq.read_table(self.bench.folder / "out.parquet"), self.data.table()
            if not found.cast(expected.schema).sort_by("id").equals(expected):
                raise BenchError(f"{way} read other values than the table has")
        return cost

    def write(self, way: str) -> Cost:
        self.sql("checkpoint")
        if way == US:
            cost = self.bench.pipeyard("copy", self.data.file("parquet"), f"{self.url}?table=target")
        elif way == "psql":
            cost = self.bench.measure(*self.psql, self.csv_copy("target"))[0]
        else:
            cost = self.bench.peer("postgres_copy.py", way, self.url, "target", self.data.file("parquet"))
        digest = "select count(*), sum(hash_record_extended(t, 0)) from {} t"
        if self.is_first(f"write {way}") and self.sql(digest.format("target")) != self.sql(digest.format("source")):
            raise BenchError(f"{way} wrote other rows than it was given")
        self.sql("truncate target")
        return cost


def compare(bench: Bench, case: str, contenders: Mapping[str, Callable[[], Cost]]) -> None:
    costs = bench.interleaved(contenders)
    print_table(
        [case, "Seconds", "Times Pipeyard's time", "Client CPU s", "Peak MB"],
        [
            [
                tool,
                f"{cost.wall:.2f}",
                f"{cost.wall / costs[US].wall:.2f}",
                f"{cost.cpu:.2f}",
                megabytes(cost.peak_bytes),
            ]
            for tool, cost in costs.items()
        ],
    )


def run(bench: Bench) -> None:
    with running(bench.scratch.parent) as url:
        jobs = Jobs(bench, url)
        print(
            f"\n{jobs.data.rows:,} rows of the mixed table. PostgreSQL {jobs.sql('show server_version')} shares the"
            f" cores. ADBC {version('adbc-driver-postgresql')} and ConnectorX {version('connectorx')} use pyarrow for"
            " Parquet, and their times leave out starting Python and importing. psql is given CSV that is ready made."
        )
        if bench.begins(case := "PostgreSQL to Parquet"):
            split = bench.fastest({way: partial(jobs.read, way) for way in ("connectorx", "connectorx-split")})
            ways = {US: US, "ADBC": "adbc-read", "ConnectorX": split, BARE: BARE}
            compare(bench, case, {tool: partial(jobs.read, way) for tool, way in ways.items()})
        if bench.begins(case := "Parquet to PostgreSQL"):
            ways = {US: US, "ADBC": "adbc-write", "psql \\copy": "psql"}
            compare(bench, case, {tool: partial(jobs.write, way) for tool, way in ways.items()})
