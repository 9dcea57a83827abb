"""Both checkers infer what `usage.py` asserts, and find each mistake that it marks."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

MYPY = pytest.param(["mypy", "--strict"], id="mypy")
PYRIGHT = pytest.param(
    ["pyright", "--pythonpath", sys.executable],
    id="pyright",
    marks=pytest.mark.skipif(not shutil.which("node"), reason="pyright needs Node.js (apt-get install nodejs)"),
)


@pytest.mark.parametrize("checker", [MYPY, PYRIGHT])
def test_a_checker_follows_deps_and_output_through_user_code(checker, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it looks online for a newer release
    command = [sys.executable, "-m", *checker, "tests/typing/usage.py"]

    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
