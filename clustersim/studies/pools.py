"""The two kinds of executor behind `Workers`. It is imported only when one is needed."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from clustersim.spec.errors import InputError, require

_CALLS_PER_WORKER = 2  # one running and one at hand, so that no worker waits for the next
_PATIENCE_S = 10.0  # for a scheduler to answer, and then for its first worker


class Pool(NamedTuple):
    executor: Executor
    room: int  # calls to keep submitted
    losses: tuple[type[BaseException], ...]  # what says that a call was lost
    complaint: tuple[str, str]  # the key and the problem, if that goes on happening


@contextmanager
def local_pool(jobs: int) -> Iterator[Pool]:
    # A forked worker has everything imported already. On macOS, system libraries do not survive a fork.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    stop, say_stop = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(jobs, context, _become_worker, (stop,))
    problem = (
        "worker processes keep dying. If memory is short, use fewer; "
        "in a script, make the call under `if __name__ == '__main__':`"
    )
    with stop, say_stop:
        try:
            yield Pool(executor, jobs * _CALLS_PER_WORKER, (BrokenExecutor,), ("jobs", problem))
        finally:
            say_stop.send(None)
            executor.shutdown(cancel_futures=True)


def _become_worker(stop: Connection) -> None:
    """Leave Ctrl-C to the parent, and exit even in the middle of a call when it says so or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # searching inherited objects for cycles would copy their pages
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_when_told() -> None:
        wait([stop, parent.sentinel])
        os._exit(0)

    threading.Thread(target=exit_when_told, daemon=True).start()


@contextmanager
def dask_pool(address: str) -> Iterator[Pool]:
    """Dask itself reruns the calls of a worker that it loses."""
    example = "give the address that `dask scheduler` prints, as in tcp://HOST:8786"
    require(address.strip(), "scheduler", f"is empty; {example}")
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
    except ImportError:
        raise InputError("scheduler", "needs Dask; run pip install 'clustersim[dask]'") from None
    try:
        client = Client(address, timeout=_PATIENCE_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError):
        raise InputError("scheduler", f"no Dask scheduler answers at {address}; {example}") from None

    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_S)
        except TimeoutError:
            raise InputError("scheduler", f"has no workers; start some with dask worker {address}") from None
        problem = (
            f"{address} keeps losing work; check its workers' memory, and that they have this clustersim"
        )
        losses = (KilledWorker, CancelledError, ClosedClientError)
        room = sum(client.nthreads().values()) * _CALLS_PER_WORKER
        yield Pool(client.get_executor(pure=False), max(room, 1), losses, ("scheduler", problem))
