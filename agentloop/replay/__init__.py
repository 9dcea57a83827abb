"""Play stored conversations to an agent as it is today, and find where it would act otherwise."""

from agentloop.replay.changes import versions
from agentloop.replay.reports import Divergence, Report, Result
from agentloop.replay.running import replay, replay_sync
from agentloop.stores.versions import Version

__all__ = ["Divergence", "Report", "Result", "Version", "replay", "replay_sync", "versions"]
