"""A MinIO server of the benchmark's own, on a free loopback port."""

import http.client
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from pyarrow.fs import S3FileSystem

from bench.servers.local import answers, conda, free_ports, serving

KEY, SECRET, REGION = "benchkey", "benchsecret", "us-east-1"


def is_ready(port: int) -> bool:
    if not answers(port):
        return False
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200


@contextmanager
def running(folder: Path) -> Iterator[S3FileSystem]:
    """Gives a client. Meanwhile, the usual variables lead every process that is started to this server."""
    [port] = free_ports(1)
    endpoint = f"http://127.0.0.1:{port}"
    command = [conda("minio-server") / "bin" / "minio", "server", "--quiet", "--certs-dir", "certs", "buckets"]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_ADDRESS": f"127.0.0.1:{port}"}
    settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    usual = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": REGION}
    usual |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    server = serving(command, lambda: is_ready(port), cwd=folder, env=os.environ | settings)
    with server, patch.dict(os.environ, usual):
        yield S3FileSystem(
            access_key=KEY, secret_key=SECRET, region=REGION, endpoint_override=endpoint, allow_bucket_creation=True
        )
