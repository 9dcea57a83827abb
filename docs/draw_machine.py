"""Redraws the diagram in machine.md from the table."""

import re
from pathlib import Path

from agentloop.core.machine import diagram

page = Path(__file__).with_name("machine.md")
page.write_text(re.sub(r"(?s)```mermaid\n.*?```", f"```mermaid\n{diagram()}\n```", page.read_text()))
