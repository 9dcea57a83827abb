"""Redraws the diagrams in machine.md and the README from the table."""

import re
from pathlib import Path

from agentloop.core.machine import diagram

for name, brief in (("docs/machine.md", False), ("README.md", True)):
    page = Path(__file__).parents[1] / name
    page.write_text(re.sub(r"(?s)```mermaid\n.*?```", f"```mermaid\n{diagram(brief=brief)}\n```", page.read_text()))
