"""Seeded tables of realistic shapes, and their files."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.random import Generator

from bench.harness import Bench

# Part of every cached file's name, so that a change to this module makes the files anew.
EDITION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]

COUNTRIES = ["US", "DE", "GB", "FR", "JP", "BR", "IN", "CA", "ES", "SE", "PL", "MX"]
STATUSES = ["paid", "shipped", "delivered", "pending", "returned", "cancelled"]
DECIMALS = {"price": (9, 2), "total": (14, 2), "rate": (12, 6), "balance": (38, 10)}
ODD_WORDS = ['"quoted"', "then,", "end.\n", "naïve", "Größe", "привет", "東京", "🙂", "C:\\temp", "so,"]


def vocabulary(rng: Generator, size: int) -> list[str]:
    letters = rng.integers(ord("a"), ord("z") + 1, (size, 9), dtype=np.uint8)
    return [row.tobytes()[:length].decode() for row, length in zip(letters, rng.integers(3, 10, size), strict=True)]


def pick(rng: Generator, choices: list[str], rows: int, nulls: float = 0.0) -> pa.Array:
    """Draws from `choices`, the earlier ones more often."""
    indexes = (rng.random(rows) ** 2 * len(choices)).astype(np.int32)
    return pa.array(choices).take(with_nulls(rng, indexes, nulls))


def with_nulls(rng: Generator, values: object, share: float) -> pa.Array:
    array = pa.array(values)
    return pc.if_else(rng.random(len(array)) < share, None, array) if share else array


def lists(rng: Generator, rows: int, least: int, most: int, items: Callable[[int], pa.Array]) -> pa.Array:
    offsets = np.concatenate([[0], rng.integers(least, most + 1, rows).cumsum()])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items(int(offsets[-1])))


def struct(**fields: object) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def prices(rng: Generator, rows: int) -> pa.Array:
    return pa.array(rng.lognormal(3.5, 1.0, rows).round(2))


def moments(rng: Generator, rows: int) -> pa.Array:
    seconds = 1_700_000_000 + rng.integers(0, 20, rows).cumsum()
    return pa.array(seconds * 1_000_000, pa.timestamp("us"))


def mixed(rng: Generator, rows: int) -> pa.Table:
    words = vocabulary(rng, 5000)
    return pa.table(
        {
            "id": np.arange(rows),
            "customer_id": rng.integers(1, 1_000_000, rows),
            "created_at": moments(rng, rows),
            "ship_date": pa.array(rng.integers(19_000, 20_500, rows, dtype=np.int32), pa.date32()),
            "status": pick(rng, STATUSES, rows),
            "email": pc.binary_join_element_wise(
                pick(rng, words, rows), ".", pick(rng, words, rows), "@example.com", ""
            ),
            "quantity": with_nulls(rng, rng.integers(1, 100, rows), 0.05),
            "amount": prices(rng, rows),
            "score": rng.random(rows).round(6),
            "is_gift": rng.random(rows) < 0.3,
        }
    )


def wide(rng: Generator, rows: int) -> pa.Table:
    """Counts, readings with three decimals, and in every tenth column doubles with all their digits."""
    columns: dict[str, object] = {}
    for index in range(200):
        if index % 10 < 4:
            columns[f"count_{index}"] = rng.integers(0, 10 ** (2 + index % 10), rows)
        elif index % 10 < 9:
            columns[f"reading_{index}"] = rng.normal(20, 50, rows).round(3)
        else:
            columns[f"ratio_{index}"] = rng.random(rows)
    return pa.table(columns)


def text(rng: Generator, rows: int) -> pa.Table:
    words = vocabulary(rng, 20_000)
    words[100:3100:3] = ODD_WORDS * 100

    def prose(least: int, most: int) -> pa.Array:
        return pc.binary_join(lists(rng, rows, least, most, lambda count: pick(rng, words, count)), " ")

    return pa.table(
        {"id": np.arange(rows), "country": pick(rng, COUNTRIES, rows), "title": prose(3, 10), "body": prose(20, 200)}
    )


def nested(rng: Generator, rows: int) -> pa.Table:
    words = vocabulary(rng, 5000)

    def items(count: int) -> pa.Array:
        return struct(sku=pick(rng, words, count), quantity=rng.integers(1, 10, count), price=prices(rng, count))

    place = struct(lat=rng.uniform(-90, 90, rows).round(5), lon=rng.uniform(-180, 180, rows).round(5))
    return pa.table(
        {
            "id": np.arange(rows),
            "user": struct(name=pick(rng, words, rows), country=pick(rng, COUNTRIES, rows, nulls=0.1), place=place),
            "tags": lists(rng, rows, 0, 5, lambda count: pick(rng, words[:200], count)),
            "items": lists(rng, rows, 1, 4, items),
            "scores": lists(rng, rows, 0, 6, lambda count: pa.array(rng.integers(0, 1000, count))),
        }
    )


def many_columns(rng: Generator, rows: int) -> pa.Table:
    words = vocabulary(rng, 300)
    kinds: list[Callable[[], object]] = [
        lambda: rng.integers(0, 10_000, rows),
        lambda: prices(rng, rows),
        lambda: pick(rng, words, rows),
        lambda: rng.random(rows) < 0.5,
    ]
    return pa.table({f"answer_{index}": kinds[index % len(kinds)]() for index in range(500)})


def one_column(rng: Generator, rows: int) -> pa.Table:
    return pa.table({"account": rng.integers(0, 10**10, rows)})


def mostly_null(rng: Generator, rows: int) -> pa.Table:
    """An id, and 60 columns that each have a value in a tenth of the rows."""
    words = vocabulary(rng, 5000)
    kinds: list[Callable[[], object]] = [
        lambda: rng.integers(0, 1_000_000, rows),
        lambda: prices(rng, rows),
        lambda: pick(rng, words, rows),
    ]
    fields = {f"field_{index}": with_nulls(rng, kinds[index % len(kinds)](), 0.9) for index in range(60)}
    return pa.table({"id": np.arange(rows), **fields})


def deep(rng: Generator, rows: int) -> pa.Table:
    """Twelve levels of objects with two keys, of which every fourth holds a list of the next."""
    words = vocabulary(rng, 5000)

    def level(depth: int, count: int) -> pa.Array:
        own = {"name": pick(rng, words, count)} if depth % 2 else {"size": rng.integers(0, 1000, count)}
        if depth == 12:
            return struct(**own)
        if depth % 4 == 0:
            return struct(**own, children=lists(rng, count, 1, 2, lambda items: level(depth + 1, items)))
        return struct(**own, child=level(depth + 1, count))

    return pa.table({"id": np.arange(rows), "root": level(1, rows)})


def decimals(rng: Generator, rows: int) -> pa.Table:
    def column(precision: int, scale: int) -> pa.Array:
        most = 10 ** min(precision - 2, 18)
        units = pa.array(rng.integers(-most, most, rows)).cast(pa.decimal128(38, 0))
        return units.view(pa.decimal128(precision, scale))

    return pa.table({"id": np.arange(rows), **{name: column(*digits) for name, digits in DECIMALS.items()}})


def keyed(rng: Generator, rows: int) -> pa.Table:
    """The mixed table, with 1,000 stores in no order."""
    return mixed(rng, rows).append_column("store", pa.array(rng.integers(0, 1000, rows)))


@dataclass(frozen=True)
class Shape:
    make: Callable[[Generator, int], pa.Table]
    full_rows: int
    omits_nulls: bool = False


SHAPES = {
    "mixed": Shape(mixed, 3_000_000),
    "wide": Shape(wide, 160_000),
    "text": Shape(text, 300_000),
    "nested": Shape(nested, 900_000),
    "many-columns": Shape(many_columns, 30_000),
    "one-column": Shape(one_column, 8_000_000),
    "nulls": Shape(mostly_null, 700_000),
    "sparse": Shape(mostly_null, 600_000, omits_nulls=True),
    "deep": Shape(deep, 170_000),
    "decimals": Shape(decimals, 1_300_000),
    "keyed": Shape(keyed, 800_000),
}
ROWS_A_SMALL_FILE = 80


def write_without_nulls(frame: pl.DataFrame, path: Path) -> None:
    """Writes flat rows as JSON Lines that leave out the keys of nulls."""
    members = [
        pl.when(pl.col(name).is_not_null()).then(pl.struct(name).struct.json_encode().str.strip_chars("{}"))
        for name in frame.columns
    ]
    line = pl.concat_str(pl.lit("{"), pl.concat_str(members, separator=",", ignore_nulls=True), pl.lit("}"))
    frame.lazy().select(line).sink_csv(path, include_header=False, quote_style="never")


@dataclass(frozen=True)
class Dataset:
    """Some rows of one shape."""

    bench: Bench
    shape: str
    rows: int

    @classmethod
    def scaled(cls, bench: Bench, shape: str, share: float = 1.0) -> "Dataset":
        return cls(bench, shape, bench.scaled(round(SHAPES[shape].full_rows * share)))

    def tenth(self) -> "Dataset":
        """A smaller table of the same shape, unless this is small already."""
        return replace(self, rows=max(self.rows // 10, min(self.rows, 1000)))

    @property
    def name(self) -> str:
        return f"{self.shape}-{self.rows}-{EDITION}"

    @property
    def group_rows(self) -> int:
        """Row groups of at most about 10 MB, and several, so that every tool can spread a file over its threads."""
        return min(SHAPES[self.shape].full_rows // 24, max(self.rows // 8, 1000))

    def table(self) -> pa.Table:
        return pq.read_table(self.file("parquet"))

    def frame(self) -> pl.DataFrame:
        """The table with its timestamps as text files spell them."""
        return pl.read_parquet(self.file("parquet")).with_columns(pl.col(pl.Datetime).dt.strftime("%Y-%m-%dT%H:%M:%S"))

    def file(self, file_format: str) -> Path:
        def make(path: Path) -> None:
            if file_format == "parquet":
                table = SHAPES[self.shape].make(np.random.default_rng(1), self.rows)
                pq.write_table(table, path, row_group_size=self.group_rows, compression="snappy")
            elif file_format == "csv":
                self.frame().write_csv(path)
            elif file_format.endswith((".gz", ".zst")):
                with pa.output_stream(path) as packed:
                    packed.write(self.file(file_format.partition(".")[0]).read_bytes())
            elif SHAPES[self.shape].omits_nulls:
                write_without_nulls(self.frame(), path)
            else:
                self.frame().write_ndjson(path)

        return self.bench.cached(f"{self.name}.{file_format}", make)

    def small_files(self) -> Path:
        """A glob of many CSV files, which hold the rows in the order of their names."""

        def make(folder: Path) -> None:
            folder.mkdir()
            for number, rows in enumerate(self.frame().iter_slices(ROWS_A_SMALL_FILE)):
                rows.write_csv(folder / f"{number:08}.csv")

        return self.bench.cached(f"{self.name}-small-files", make) / "*.csv"

    def one_row_group(self) -> Path:
        def make(path: Path) -> None:
            pq.write_table(self.table(), path, row_group_size=self.rows, compression="snappy")

        return self.bench.cached(f"{self.name}-one-group.parquet", make)

    def repeated(self, file_format: str, times: int) -> Path:
        """A file that holds the rows several times over. It is too large to keep after the suite."""
        path = self.bench.scratch / f"{self.name}-x{times}.{file_format}"
        if path.exists():
            return path
        if file_format == "parquet":
            table = pa.concat_tables([self.table()] * times)
            pq.write_table(table, path, row_group_size=self.group_rows, compression="snappy")
            return path
        with self.file(file_format).open("rb") as source, path.open("wb") as target:
            target.write(source.readline() if file_format == "csv" else b"")
            target.writelines([source.read()] * times)
        return path
