"""What running another program here takes: its installation, and ports for it."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bench.harness import BenchError


def conda(package: str) -> Path:
    """The folder of a conda-forge package, installed on first use where the tests install theirs."""
    # Root's home is closed to the user that a server runs as.
    cache = Path("/var/cache") if os.geteuid() == 0 else Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    prefix = cache / "pipeyard-test-servers" / package.replace("=", "-")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := Path(f"{prefix}.done")).exists():
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "--quiet", "--yes", "--always-copy", "--channel", "conda-forge"]
            subprocess.run([*create, "--prefix", prefix, package], check=True, stdout=subprocess.DEVNULL)
            done.touch()
    return prefix


def free_ports(count: int) -> list[int]:
    """Different loopback ports that nothing listens on."""
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def serving(
    command: Sequence[object], is_ready: Callable[[], bool], stop: int = signal.SIGTERM, **how: Any
) -> Iterator[None]:
    """Runs a server until the block ends. `how` goes to `Popen`."""
    words = list(map(str, command))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, **how) as server:
        try:
            while not is_ready():
                if server.poll() is not None:
                    raise BenchError(f"{words[0]} exited with {server.returncode}")
                time.sleep(0.02)
            yield
        finally:
            server.send_signal(stop)


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
