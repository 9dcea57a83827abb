"""Run an agent on cases whose right answers are known, and score what it does."""

from agentloop.evals.cases import Case, make_cases, read_cases
from agentloop.evals.reports import Comparison, Report
from agentloop.evals.running import evaluate
from agentloop.evals.worlds import World

__all__ = ["Case", "Comparison", "Report", "World", "evaluate", "make_cases", "read_cases"]
