"""Sums `n` by key and window with Quix Streams: `quix_window.py THREADS PACKAGES BROKER TOPIC COUNT WINDOW_MS TO`.

It has its default guarantee, at least once. Its time runs from its first message to its last, which leaves out joining
the group, making the changelog topic and shutting down.
"""

import importlib
import json
import sys
import time
import uuid
from pathlib import Path
from typing import Any


def main() -> None:
    _, packages, broker, topic, count, window_ms, target = sys.argv[1:]
    sys.path.insert(0, packages)
    application = importlib.import_module("quixstreams").Application
    aggregations = importlib.import_module("quixstreams.dataframe.windows")
    marks: list[tuple[float, float]] = []
    results: list[dict[str, Any]] = []
    seen, total = 0, int(count)

    def processed(*_: object) -> None:
        nonlocal seen
        seen += 1
        if seen in (1, total):
            marks.append((time.perf_counter(), time.process_time()))
        if seen == total:
            app.stop()

    def keep(window: dict[str, int], key: bytes, *_: object) -> None:
        results.append({"start": window["start"], "k": key.decode(), "total": window["total"]})

    app = application(
        broker_address=broker,
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        on_message_processed=processed,
        loglevel="ERROR",
    )
    messages = app.dataframe(app.topic(topic, timestamp_extractor=lambda value, *_: value["at"]))
    windows = messages.tumbling_window(int(window_ms)).agg(total=aggregations.Sum("n")).final()
    windows.update(keep, metadata=True)
    app.run()
    Path(target).write_text("".join(json.dumps(result) + "\n" for result in results))
    (wall, cpu), (last_wall, last_cpu) = marks
    print(last_wall - wall, last_cpu - cpu)


if __name__ == "__main__":
    main()
