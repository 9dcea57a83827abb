"""The benchmark's model of the vendors' caches, and agentloop's part in it. The peers are not needed."""

import pytest

from agentloop.core.turns import Tokens
from benchmarks.tokens.billing import Piece, bill, ideally_marked

SYSTEM = Piece("system", "s" * 1996)
FIRST, OTHER = [SYSTEM, Piece("user", "a" * 96)], [SYSTEM, Piece("user", "b" * 96)]
PROMPTS = [FIRST, [*FIRST, Piece("assistant", "c" * 96)], OTHER]


@pytest.mark.parametrize(
    ("prompts", "rule", "read", "written"),
    [
        (PROMPTS, "marked", 0, 0),
        (PROMPTS, "marked or last", 2100, 4300),
        (PROMPTS, "automatic", 2100 + 2000 - 2 * 64, 0),
        ([*map(ideally_marked, PROMPTS)], "marked", 2100 + 2000, 2300),
    ],
)
def test_each_rule_reads_and_writes_what_its_vendor_would(prompts, rule, read, written):
    assert bill(prompts, rule, len) == Tokens(6400, 0, read, written)


@pytest.mark.slow
def test_by_default_agentloop_is_billed_as_if_its_breakpoints_were_placed_for_it():
    from benchmarks.tokens.__main__ import MODELS, Job, play

    for job, prompts in play([Job("agentloop", *model, "mixed") for model in MODELS], dialogues=3).items():
        rule = MODELS[job.wire, job.model]
        billed = bill(prompts, rule, len)
        assert billed == bill([*map(ideally_marked, prompts)], rule, len) and billed.cache_read > 0.8 * billed.input
