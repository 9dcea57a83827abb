import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import celery

ROOT = Path(__file__).parents[2]
TOGETHER = 4
_sending = threading.Lock()


def celery_app(folder):
    app = celery.Celery(broker="filesystem://", backend=f"file://{folder}", set_as_current=False)
    (folder / "drafts").mkdir(exist_ok=True)
    places = {"data_folder_in": folder, "data_folder_out": folder / "drafts", "control_folder": folder}
    app.conf.broker_transport_options = {name: str(each) for name, each in places.items()} | {"polling_interval": 0.02}
    return app


def send(app, folder, task, *arguments):
    """The filesystem broker lets a worker take a message that is half written, so it is moved in when whole."""
    with _sending:
        result = app.send_task(task, arguments)
        for draft in (folder / "drafts").iterdir():
            draft.rename(folder / draft.name)
    return result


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
