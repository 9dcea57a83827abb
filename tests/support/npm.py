"""The npm packages that tests/package.json names."""

from pathlib import Path

import pytest


def node_modules():
    found = Path(__file__).parents[1] / "node_modules"
    if not found.is_dir():
        pytest.skip("The tests' npm packages are missing. Run: npm install --prefix tests")
    return found
