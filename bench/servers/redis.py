"""A Redis server of the benchmark's own, on a free loopback port, which keeps nothing on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.servers.local import answers, conda, free_ports, serving


@contextmanager
def running(folder: Path) -> Iterator[str]:
    """Gives the server's URL."""
    [port] = free_ports(1)
    command = [conda("redis-server") / "bin" / "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with serving(command, lambda: answers(port), cwd=folder):
        yield f"redis://127.0.0.1:{port}"
