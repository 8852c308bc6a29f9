import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import psutil
import pytest

from pottics_dask.io import credentials


@pytest.fixture(autouse=True)
def folder(deployment):
    return deployment


@pytest.fixture
def spawn():
    """Start `python -m ...`, with faults as in faults/sitecustomize.py. Nothing outlives the test."""
    started = []

    def start(command, faults=(), cwd=None, **variables):
        paths = [str(Path(__file__).parent / "faults"), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {"PYTHONPATH": os.pathsep.join(paths), "FAULTS": json.dumps(faults)}
        log = Path(f"{len(started)}.log").resolve()
        with log.open("w") as file:
            process = psutil.Popen(
                [sys.executable, "-m", *command.split()],
                env=os.environ | variables,
                cwd=cwd,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        if process.is_running():
            for each in [*process.children(recursive=True), process]:
                each.kill()
            process.wait()


@pytest.fixture
def use_s3(monkeypatch):
    """Point this process, and those that it starts, at the S3 server on a port of loopback."""
    s3fs = pytest.importorskip("s3fs")

    def use(port):
        endpoint = f"http://127.0.0.1:{port}"
        variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "FSSPEC_S3_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "ambient",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        monkeypatch.setattr(credentials, "_logins", {})

    yield use
    s3fs.S3FileSystem.clear_instance_cache()
