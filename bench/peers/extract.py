"""Extracts the text of a folder with kreuzberg's batch call: `extract.py THREADS FOLDER`.

Its cache and OCR are off. It keeps its results in memory, whereas Pipeyard also writes them out.
"""

import json
import sys
import time
from pathlib import Path

import kreuzberg


def main() -> None:
    threads, folder = sys.argv[1:]
    paths: list[str | Path] = [*sorted(Path(folder).iterdir())]
    config = kreuzberg.ExtractionConfig(
        use_cache=False, ocr=None, enable_quality_processing=False, max_concurrent_extractions=int(threads)
    )
    wall, cpu = time.perf_counter(), time.process_time()
    results = kreuzberg.batch_extract_files_sync(paths, config)
    seconds = time.perf_counter() - wall, time.process_time() - cpu
    Path("texts.json").write_text(json.dumps([result.content for result in results]))
    print(*seconds)


if __name__ == "__main__":
    main()
