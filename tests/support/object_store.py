"""SeaweedFS, a real S3 server, on loopback."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support import ROOT, eventually, require

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "anchor", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


@contextmanager
def s3_server(folder):
    """Yields a client, for which the bucket `locked` has Object Lock with a day's retention."""
    program = shutil.which("weed") or shutil.which(ROOT / ".venv/seaweedfs/bin/weed")
    require(program, "needs SeaweedFS's `weed` program")
    key, secret = CREDENTIALS.values()
    user = {"name": "anchor", "credentials": [{"accessKey": key, "secretKey": secret}]}
    user["actions"] = ["Admin", "Read", "Write", "List"]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
        ports = {name: each.getsockname()[1] for name, each in zip(_PORTS, sockets, strict=True)}
    command = [program, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=8", "-volume.max=50"]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    client = boto3.Session(key, secret, region_name="us-east-1").client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
        config=Config(retries={"total_max_attempts": 1}),
    )

    def has_a_bucket():
        with suppress(BotoCoreError, ClientError):
            return client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as server:
        try:
            eventually(has_a_bucket, "The S3 server did not start.")
            rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
            lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
            client.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=lock)
            for key in ("first", "second"):  # A new server takes 15 seconds to have its volumes.
                client.put_object(Bucket="locked", Key=key, Body=b"data")
            yield client
        finally:
            server.kill()
            client.close()
