"""A package's names, imported when they are first asked for."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, *homes: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Its `__getattr__` and `__dir__`. A name in its `__all__` comes from the first of `homes` that has it."""
    names = vars(sys.modules[package])

    def find(name: str) -> Any:
        for home in homes if name in names["__all__"] else ():
            if hasattr(module := import_module(f"{package}.{home}"), name):
                return names.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*names, *names["__all__"]})
