"""Every Python example in the manual runs. A page's examples share one namespace, and may use `await`."""

import ast
import asyncio
import inspect
import re
import sys
import types
from pathlib import Path

import pytest

from agentloop.testing import FakeVendor

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text()
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTLOOP_STORE", raising=False)
    with FakeVendor(lambda request: "Certainly.") as vendor, asyncio.Runner() as runner:
        for variable, value in vendor.env.items():
            monkeypatch.setenv(variable, value)
        # The guide's files, each of which begins with its name, have a test of their own.
        for example in re.finditer(r"^```python\n(?!# \w+\.py)(.*?)^```", text, re.DOTALL | re.MULTILINE):
            source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
            result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
            if inspect.iscoroutine(result):
                runner.run(result)

    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_row_of_a_table_is_as_wide_as_its_head(page):
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1, table
