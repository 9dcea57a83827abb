"""Visits every world that can be reached, nearest first."""

from heapq import heappop, heappush
from itertools import count, product

from tests.kernel.world import KINDS, Frozen, World

HELPFUL = ("a message", "sweep", "resume", "approve", "settle", "complete")  # what ends a run without giving up on it


class Broken(AssertionError):
    """A promise was broken. The message has the shortest way there."""


def replies(most_calls):
    return [names for size in range(most_calls) for names in product(KINDS, repeat=size + 1)]


def explore(first_replies, disturbances):
    """Gives the number of states."""
    order, parents, helps, ended, states = count(), {}, {}, [], 0
    queue = [(0, next(order), Frozen(disturbances), None, [])]

    def thaw(frozen):
        return World(frozen, first_replies, was_disturbed=frozen.disturbances < disturbances)

    def trace(frozen, labels):
        while frozen:
            frozen, before = parents[frozen]
            labels = [*before, *labels]
        return "\n".join(f"{number:3}. {label}" for number, label in enumerate(labels, 1))

    while queue:
        distance, _, frozen, parent, labels = heappop(queue)
        if isinstance(frozen, Exception):
            raise Broken(f"{frozen!r}, after:\n{trace(parent, labels)}") from frozen
        if frozen in parents:
            continue
        parents[frozen], states = (parent, labels), states + len(labels)
        for option, labels, after in _successors(frozen, thaw, ended):
            heappush(queue, (distance + len(labels), next(order), after, frozen, labels))
            if option and not option.cost and (frozen.worker or option.label.startswith(HELPFUL)):
                helps.setdefault(after, []).append(frozen)

    can_end = set(ended)
    while ended:
        ended += (before := [each for each in helps.get(ended.pop(), ()) if each not in can_end])
        can_end.update(before)
    if stuck := next((each for each in parents if each not in can_end), None):
        raise Broken(
            f"No sweep, approval, settlement, completion or resume brings the run to an end, after:\n{trace(stuck, [])}"
        )
    return states


def _successors(frozen, thaw, ended):
    """Each option, what happened on taking it, and the world after that, or the error that it met."""
    world = thaw(frozen)
    conversation = world.journal and not world.worker and world.fold(world.journal)
    if conversation and conversation.run.is_over and not conversation.unseen_events:
        ended.append(frozen)
    try:
        options = world.options()
    except Exception as error:
        yield None, [], error
        return
    for index, option in enumerate(options):
        world, labels = thaw(frozen) if index else world, []
        try:
            ahead = [world.options()[index] if index else option]
            # A state with one way out, such as a worker at work with no disturbance left, need not be kept.
            while len(ahead) == 1 and (not labels or world.worker):
                labels.append(ahead[0].label)
                world.was_disturbed |= bool(ahead[0].cost)
                world.take(ahead[0])
                ahead = world.options() if world.worker else []
                assert len(labels) < 300, "The run goes on for ever."
        except Exception as error:
            yield None, labels, error
        else:
            yield option, labels, world.freeze()
