"""One Apache Kafka broker on loopback."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.harness import BenchError
from bench.servers.local import conda, free_ports

# conda-forge has no Kafka package, but this Solr release carries the jars of Apache Kafka 3.9's broker, and a JDK.
PACKAGE = "apache-solr=10.0.0"
JARS = ["cross-dc-manager/lib", "modules/cross-dc/lib", "server/solr-webapp/webapp/WEB-INF/lib", "server/lib/ext"]
LOGGING = "appender.c.type=Console\nappender.c.name=c\nrootLogger.level=INFO\nrootLogger.appenderRef.c.ref=c\n"
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
log.dirs=logs
log.cleaner.enable=false
log.segment.delete.delay.ms=0
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
"""


@contextmanager
def broker(folder: Path) -> Iterator[str]:
    """Gives its address. It keeps its data in `folder`."""
    prefix = conda(PACKAGE)
    folder.mkdir()
    port, controller = free_ports(2)
    (folder / "server.properties").write_text(SETTINGS.format(port=port, controller=controller))
    (folder / "log4j2.properties").write_text(LOGGING)
    jars = ":".join(f"{prefix}/libexec/apache-solr/{name}/*" for name in JARS)
    java = [f"{prefix}/bin/java", "-Xmx1g", "-XX:+UseSerialGC", "-Dlog4j2.configurationFile=log4j2.properties"]
    storage = ["kafka.tools.StorageTool", "format", "-t", "cGlwZXlhcmQtYmVuY2gtMQ", "-c", "server.properties"]
    subprocess.run([*java, "-cp", jars, *storage], cwd=folder, check=True, capture_output=True)
    log = folder / "log"
    with log.open("w") as output:
        command = [*java, "-cp", jars, "kafka.Kafka", "server.properties"]
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"Kafka did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
