"""Install the last commit into clean environments outside the checkout, and try each one.

Usage: .venv/bin/python .ci/installs.py OLDEST_PYTHON NEWEST_PYTHON
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ["gemini", "mcp", "postgres", "temporal", "web"]
UV = [sys.executable, "-m", "uv", "--quiet"]
TEST_TOOLS = ["hypothesis", "opentelemetry-sdk", "pytest", "pytest-asyncio"]
TEST_TOOLS += ["django", "pandas", "polars", "pyarrow", "sqlalchemy"]  # for results that tools return
CORE_TESTS = ["tests/loop", "tests/output", "tests/scenarios", "tests/cli", "tests/toolkit"]
# Early releases of Python 3.11 differ in asyncio and `re`, and noticing a silent server rests on how psycopg waits.
OLDEST_TESTS = [*CORE_TESTS, "tests/writes", "tests/stores/test_deadlines.py"]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))}\n{done.stdout}")
    return done.stdout


def try_install(folder, python, source, extras, resolution="highest", tests=()):
    home = Path(mkdtemp(dir=folder))
    installed = home / "env/bin/python"
    install = [*UV, "pip", "install", "--python", installed]
    run(*UV, "venv", "--no-project", "--python", python, home / "env")
    wanted = [f"agentloop[{','.join(extras)}] @ {source}"]
    if resolution == "lowest-direct":  # to uv, a wheel's dependencies are not direct, and it would take the newest
        wanted += ["-r", folder / "clone/pyproject.toml", *(f"--extra={extra}" for extra in extras)]
    run(*install, "--resolution", resolution, *wanted)
    run(installed, "-I", ROOT / ".ci/smoke.py", *extras, cwd=home)
    if tests:
        pins = run(*UV[:-1], "pip", "freeze", "--python", installed).splitlines()
        run(*install, *TEST_TOOLS, *(pin for pin in pins if "==" in pin))
        # Without CI set, the heavy tests keep their everyday size. Without bytecode, each child process starts slowly.
        pytest = ["env", "-u", "CI", "-u", "PYTHONDONTWRITEBYTECODE", installed, "-m", "pytest", "-q"]
        run(*pytest, "-p", "no:cacheprovider", *tests, cwd=folder / "clone")
    print(f"ok: {python}, {source.partition(':')[0]}, {extras}, {resolution}", *tests, flush=True)


def main(oldest, newest):
    sys.path.insert(0, str(ROOT))
    from tests.support.postgres import Postgres
    from tests.support.temporal import temporal_server

    with TemporaryDirectory() as name, Postgres() as postgres, temporal_server() as temporal:
        os.environ.update(POSTGRES_URL=postgres.url, TEMPORAL_ADDRESS=temporal)
        folder = Path(name)
        run("git", "clone", ROOT, folder / "clone")
        run(*UV, "build", "--out-dir", folder, folder / "clone")  # the wheel is built from the sdist
        wheel, git = next(folder.glob("*.whl")).as_uri(), f"git+{(folder / 'clone').as_uri()}"
        trial = partial(try_install, folder)
        with ThreadPoolExecutor(2) as pool:
            trials = [
                pool.submit(trial, oldest, wheel, EXTRAS, "lowest-direct", OLDEST_TESTS),
                pool.submit(trial, newest, git, EXTRAS, "highest", CORE_TESTS),
            ]
            for extras in [[], *([extra] for extra in EXTRAS)]:
                trials += [pool.submit(trial, oldest, git, extras), pool.submit(trial, newest, wheel, extras)]
            for each in trials:
                each.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
