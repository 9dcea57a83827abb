import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import celery

ROOT = Path(__file__).parents[2]
TOGETHER = 4


def celery_app(folder):
    app = celery.Celery(broker="filesystem://", backend=f"file://{folder}", set_as_current=False)
    places = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(folder))
    app.conf.broker_transport_options = places | {"polling_interval": 0.02}
    return app


@contextlib.contextmanager
def running(command, env, **options):
    """`python -m` that command, in a process group of its own, which is killed at the end."""
    words = [sys.executable, "-m", *command.split()]
    with subprocess.Popen(words, env=os.environ | env, cwd=ROOT, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
