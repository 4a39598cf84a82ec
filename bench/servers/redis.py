"""A Redis server of the benchmark's own, on a free loopback port, which keeps nothing on disk."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.harness import BenchError

PREFIX = Path.home() / ".cache" / "pipeyard-bench" / "redis-server"


def program() -> Path:
    path = PREFIX / "bin" / "redis-server"
    if not path.exists():
        install = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", str(PREFIX)]
        subprocess.run([*install, "redis-server"], check=True, stdout=subprocess.DEVNULL)
    return path


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(folder: Path) -> Iterator[str]:
    """Gives the server's URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(program()), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while not answers(port):
                if server.poll() is not None:
                    raise BenchError(f"Redis exited with {server.returncode}")
                time.sleep(0.02)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()
