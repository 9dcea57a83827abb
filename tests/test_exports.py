"""Names are imported on first use, and are the ones that a type checker is told of."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import agentloop.providers


@pytest.mark.parametrize("package", [agentloop, agentloop.providers])
def test_each_name_is_the_one_that_the_source_declares(package):
    imports = [node for node in ast.walk(ast.parse(Path(package.__file__).read_text())) if type(node) is ast.ImportFrom]
    homes = {alias.name: node.module for node in imports for alias in node.names}

    for name in set(package.__all__) - {"resolve_model"}:
        assert getattr(package, name) is getattr(import_module(homes[name]), name)
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "Agnet")


def test_no_export_is_shadowed_by_another_librarys_name():
    classes = [each for name in agentloop.__all__ if isinstance(each := getattr(agentloop, name), type)]
    assert [each for each in classes if not each.__module__.startswith("agentloop")] == []
