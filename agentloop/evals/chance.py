"""How much of a score could be luck. The unit is the case, because trials of one case are not independent."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)
_COUNTED = 60  # with more changed cases than this, the normal curve is as good as counting


def all_pass(passed: int, trials: int, k: int) -> float:
    """The unbiased estimate of the chance that k trials of one case all pass: τ-bench's pass^k."""
    return math.comb(passed, k) / math.comb(trials, k)


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """95%, for the mean of the cases' scores from 0 to 1.

    About two passes and two misses are added, as in Agresti and Coull's, so that a few equal scores prove little.
    """
    count, added = len(scores) + Z**2, Z**2 / 2
    mean = (sum(scores) + added) / count
    variance = (sum(score**2 for score in scores) + added) / count - mean**2
    reach = Z * math.sqrt(variance / count)
    return max(mean - reach, 0), min(mean + reach, 1)


def p_value(differences: Sequence[float]) -> float:
    """The chance of a total this far from zero, if each case's difference could as well have had the other sign."""
    steps = [step for each in differences if (step := round(120 * each))]
    total = abs(sum(steps))
    if len(steps) > _COUNTED:
        nearer = max(total - math.gcd(*steps), 0)  # totals are spaced at least twice that far apart
        return 2 * NormalDist().cdf(-nearer / math.hypot(*steps))
    ways = Counter([0])
    for step in steps:
        ways = Counter({at + step: n for at, n in ways.items()}) + Counter({at - step: n for at, n in ways.items()})
    return sum(n for at, n in ways.items() if abs(at) >= total) / (1 << len(steps))
