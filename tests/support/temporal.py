"""A real Temporal development server on 127.0.0.1."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.postgres import free_port


@contextlib.contextmanager
def temporal_server():
    """Gives its address."""
    path = os.pathsep.join([os.environ["PATH"], str(Path.home() / ".cache/agentloop/temporal/bin")])
    program = shutil.which("temporal", path=path) or pytest.skip("temporal is not installed (see .ci/run)")
    port, environment = free_port(), {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    address = f"127.0.0.1:{port}"
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    health = [program, "operator", "cluster", "health", "--address", address]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            give_up = time.monotonic() + 60
            while subprocess.run(health, env=environment, capture_output=True).returncode:
                assert server.poll() is None and time.monotonic() < give_up, "Temporal did not start."
                time.sleep(0.1)
            yield address
        finally:
            server.kill()
