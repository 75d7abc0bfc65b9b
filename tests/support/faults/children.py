"""Work done in forked processes."""

import multiprocessing
from collections.abc import Callable
from typing import Any

FORK = multiprocessing.get_context("fork")
TIMEOUT_SECONDS = 120


def run_in_children(count: int, work: Callable[[int], Any]) -> list[Any]:
    """Each child gets its number, and all start together. An exception in one is raised here."""
    barrier, answers = FORK.Barrier(count), [FORK.Pipe(duplex=False) for _ in range(count)]

    def run_child(number: int) -> None:
        barrier.wait()
        try:
            answers[number][1].send(work(number))
        except Exception as error:
            answers[number][1].send(error)

    children = [FORK.Process(target=run_child, args=(number,)) for number in range(count)]
    for child in children:
        child.start()
    try:
        results = [pipe.recv() if pipe.poll(TIMEOUT_SECONDS) else TimeoutError("a child hangs") for pipe, _ in answers]
    finally:
        for child in children:
            child.kill()
            child.join()
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
