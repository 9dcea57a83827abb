"""Real processes, forked from the test's own so that they start warm."""

import asyncio
import multiprocessing
import time
import traceback

FORK = multiprocessing.get_context("fork")
PATIENCE = 60  # only a test that is failing waits this long


class Child:
    """Runs an async function in a process of its own. Use it as a `with` block, which ends by killing it."""

    def __init__(self, main, *arguments):
        self._answer, sender = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=_run, args=(sender, main, arguments), daemon=True)
        self.process.start()
        sender.close()

    def result(self):
        assert self._answer.poll(PATIENCE), "The child gave no answer."
        value, failure = self._answer.recv()
        assert failure is None, failure
        return value

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()


def _run(sender, main, arguments):
    try:
        sender.send((asyncio.run(main(*arguments)), None))
    except BaseException:
        sender.send((None, traceback.format_exc()))


def race(count, main):
    """The results of `main(number)` in that many processes, which all start at once."""
    barrier = FORK.Barrier(count)

    async def racer(number):
        barrier.wait(PATIENCE)
        return await main(number)

    children = [Child(racer, number) for number in range(count)]
    try:
        return [child.result() for child in children]
    finally:
        for child in children:
            child.__exit__()


async def until(condition):
    """Poll a sync or async function until it gives something true, and return that."""
    give_up = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < give_up, "It never came to pass."
        await asyncio.sleep(0.005)
