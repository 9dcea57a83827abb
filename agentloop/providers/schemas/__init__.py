"""JSON Schemas as each vendor's strict mode takes them."""

from agentloop.providers.schemas.compiling import Compiled, compile_schemas, loose
from agentloop.providers.schemas.subsets import SUBSETS, SubsetName

__all__ = ["SUBSETS", "Compiled", "SubsetName", "compile_schemas", "loose"]
