"""The parts that reports and tables share."""

from rich.console import Group, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


def section(title: str | Text, *body: RenderableType) -> Group:
    return Group("", Text.assemble(title, style="bold"), Padding(Group(*body), (0, 0, 0, 2), expand=False))


def table_of(*headings: str, justify: JustifyMethod = "left", ratio: int | None = None) -> Table:
    """The first column is always on the left."""
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for index, heading in enumerate(headings):
        table.add_column(heading, justify=justify if index else "left", ratio=ratio, overflow="fold")
    return table


def figures(*headings: str) -> Table:
    """A column of labels, and then columns that line up on the right."""
    return table_of(*headings, justify="right")


def more(count: int) -> list[Text]:
    return [Text(f"… and {count:,} more. --json has them all.", "dim")] if count > 0 else []
