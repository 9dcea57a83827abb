"""Run an agent on cases whose right answers are known, and score what it does."""

from agentloop.evals.cases import read_cases
from agentloop.evals.reports import Comparison, Report
from agentloop.evals.running import evaluate

__all__ = ["Comparison", "Report", "evaluate", "read_cases"]
