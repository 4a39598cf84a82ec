"""Text from folders of documents, beside kreuzberg."""

import json
import random
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import documents
from bench.harness import Bench, BenchError, Cost, Json, megabytes, print_table

Writers = Mapping[str, Callable[[Path, random.Random], None]]


def fill(folder: Path, writers: Writers, count: int, distinct: int) -> None:
    """Makes `count` files, the formats taking turns. Those after the first `distinct` of each format are copies."""
    folder.mkdir()
    endings = list(writers)
    cycle = distinct * len(endings)
    for number in range(count):
        ending = endings[number % len(endings)]
        path = folder / f"{number}.{ending}"
        if number < cycle:
            writers[ending](path, random.Random(number))
        else:
            shutil.copyfile(folder / f"{number % cycle}.{ending}", path)


def spec(bench: Bench, folder: Path) -> Json:
    return {
        "fetchers": {"f": {"file-system-fetcher": {"basePath": str(folder)}}},
        "emitters": {"e": {"file-system-emitter": {"basePath": "out", "fileExtension": "json"}}},
        "pipes-iterator": {
            "file-system-pipes-iterator": {"basePath": str(folder), "fetcherId": "f", "emitterId": "e"},
        },
        "content-handler-factory": {"basic-content-handler-factory": {"type": "TEXT"}},
        "pipes": {"numClients": bench.threads},
    }


def complete(texts: list[str]) -> int:
    """How many texts reach the phrase that ends every document."""
    return sum(documents.PHRASE in " ".join(text.split()) for text in texts)


def compare(bench: Bench, case: str, writers: Writers, count: int, distinct: int) -> list[str]:
    name = "-".join(["documents", *case.replace(",", "").split(), str(count)])
    folder = bench.cached(name, partial(fill, writers=writers, count=count, distinct=distinct))
    contenders: dict[str, Callable[[], Cost]] = {
        "Pipeyard": lambda: bench.pipeyard("run", bench.write_spec(spec(bench, folder))),
        "kreuzberg": partial(bench.peer, "extract.py", folder),
    }
    bench.clear()
    for contender in contenders.values():
        contender()
    found = complete([json.loads(path.read_bytes())[0]["tk:content"] for path in (bench.folder / "out").glob("*.json")])
    if found != count:
        raise BenchError(f"{case}: only {found} of Pipeyard's {count} texts are complete")
    peer_found = complete(json.loads((bench.folder / "texts.json").read_bytes()))
    ours, theirs = bench.interleaved(contenders).values()
    return [
        case,
        f"{count:,}",
        megabytes(sum(path.stat().st_size for path in folder.iterdir())),
        f"{ours.wall:.3f}",
        f"{theirs.wall:.3f}",
        f"{theirs.wall / ours.wall:.2f}",
        f"{peer_found:,}",
    ]


def run(bench: Bench) -> None:
    print(
        f"\nkreuzberg {version('kreuzberg')}, in one batch call with its cache, OCR and quality scoring off. Pipeyard's"
        " times are of its whole process, with starting its workers and writing a file for each document. kreuzberg's"
        " leave out starting Python and importing, and it writes nothing."
    )
    pages, rows = bench.scaled(500), bench.scaled(100_000)
    cases: dict[str, tuple[Writers, int, int]] = {
        "small, mixed": (documents.WRITERS, bench.scaled(1900), 10),
        f"PDFs of {pages:,} pages": ({"pdf": partial(documents.write_pdf, pages=pages)}, 8, 1),
        f"workbooks of {rows:,} rows": ({"xlsx": partial(documents.write_xlsx, count=rows)}, 4, 1),
    }
    print_table(
        ["Documents", "Count", "Input MB", "Pipeyard s", "kreuzberg s", "Times its speed", "Its complete texts"],
        [compare(bench, case, *how) for case, how in cases.items() if bench.begins(case)],
    )
