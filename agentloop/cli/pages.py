"""The parts that the pages of `check` and `eval` share."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


def section(title: str | Text, *body: RenderableType) -> Group:
    return Group("", Text.assemble(title, style="bold"), Padding(Group(*body), (0, 0, 0, 2), expand=False))


def figures(*headings: str) -> Table:
    """A column of labels, and then columns that line up on the right."""
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    return table
