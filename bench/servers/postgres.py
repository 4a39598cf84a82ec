"""A PostgreSQL server of the benchmark's own, on a free loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.servers.local import conda, free_ports, serving

# The server refuses to run as root.
USER = "nobody" if os.geteuid() == 0 else None
SETTINGS = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "shared_buffers=1GB", "max_wal_size=1GB"]


def program(name: str) -> Path:
    return conda("postgresql") / "bin" / name


@contextmanager
def running(parent: Path) -> Iterator[str]:
    """Gives the server's URL. Its data is in a new folder under `parent`."""
    [port] = free_ports(1)
    with tempfile.TemporaryDirectory(dir=parent) as data:
        if USER:
            shutil.chown(data, USER)
        password = os.urandom(12).hex()
        Path(data, "password").write_text(password)
        setup = ["-D", "db", "-U", "postgres", "-E", "UTF8", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"]
        subprocess.run([program("initdb"), *setup], cwd=data, user=USER, check=True, stdout=subprocess.DEVNULL)
        command = [str(program("postgres")), "-D", "db", "-p", str(port), *(f"--{setting}" for setting in SETTINGS)]
        probe = [str(program("pg_isready")), "--quiet", "--host", "127.0.0.1", "--port", str(port)]

        def is_ready() -> bool:
            return subprocess.run(probe).returncode == 0

        with serving(command, is_ready, signal.SIGQUIT, cwd=data, user=USER, stderr=subprocess.DEVNULL):
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
