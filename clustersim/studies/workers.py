"""Runs many calls of one function: in this process, on local cores, or on a Dask cluster."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from clustersim.spec.errors import InputError, require

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future
    from multiprocessing.connection import Connection

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

Progress = Callable[[int, int], object]  # calls finished, and calls in all (0 if that is not known)

_MOST_JOBS = 1024
_ATTEMPTS = 3  # pools lost in a row with nothing finished, after which the calls themselves are to blame
_CALLS_PER_WORKER = 2  # one running and one at hand, so that no worker waits for the next
_PATIENCE_S = 10.0  # for a scheduler to answer, and then for a worker, at the start or after the last is lost
_POLL_S = 1.0


class _Pool(NamedTuple):
    executor: "Executor"
    room: int  # calls to keep submitted
    losses: tuple[type[BaseException], ...]  # the exceptions that mean a worker was lost
    complaint: tuple[str, str]  # the key and the problem, if that goes on happening
    check: Callable[[], None] = lambda: None  # raises if there is no worker left to wait for


class Workers:
    """Use it in a `with` block, which stops every worker when it ends, however it ends.

    `jobs` is the number of local processes: all cores by default, and with 1, this process alone. `scheduler`
    is the address of a Dask scheduler to use instead. No more processes start than there are `calls`.
    The function must be importable, or a `partial` of one that is, and its items and answers must pickle.
    """

    def __init__(
        self, jobs: int | None = None, scheduler: str | None = None, calls: int = _MOST_JOBS
    ) -> None:
        if jobs is not None:
            require(1 <= jobs <= _MOST_JOBS, "jobs", f"must be from 1 to {_MOST_JOBS}, not {jobs}")
            require(scheduler is None, "jobs", "counts local processes, so it does nothing with a scheduler")
        self._jobs, self._scheduler = min(jobs or _cores(), calls), scheduler
        self._pool: _Pool | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def map(
        self, function: Callable[[_Item], _Answer], items: Sequence[_Item], progress: Progress | None = None
    ) -> list[_Answer]:
        """The answers, in the order of the items."""
        answers = dict(self.as_completed(function, items, progress))
        return [answers[number] for number in range(len(items))]

    def as_completed(
        self, function: Callable[[_Item], _Answer], items: Iterable[_Item], progress: Progress | None = None
    ) -> Iterator[tuple[int, _Answer]]:
        """Each item's number and answer, as it finishes. A call's exception is raised here.

        Items are drawn only as workers fall free, so a generator can choose them from the answers so far.
        """
        total = length_hint(items)
        if self._jobs <= 1 and self._scheduler is None:
            answers: Iterator[tuple[int, _Answer]] = enumerate(map(function, items))
        else:
            answers = self._from_pool(function, enumerate(items))
        if progress:
            progress(0, total)
        for done, answer in enumerate(answers, 1):
            if progress:
                progress(done, total)
            yield answer

    def _from_pool(
        self, function: Callable[[_Item], _Answer], waiting: Iterator[tuple[int, _Item]]
    ) -> Iterator[tuple[int, _Answer]]:
        from concurrent.futures import FIRST_COMPLETED, wait

        unfinished: dict[int, _Item] = {}
        running: dict[Future[_Answer], int] = {}
        losses = 0
        while True:
            pool = self._started()
            unfinished.update(islice(waiting, max(pool.room - len(unfinished), 0)))
            if not unfinished:
                return
            try:
                for number in sorted(unfinished.keys() - running.values()):
                    running[pool.executor.submit(function, unfinished[number])] = number
                while not (done := wait(running, _POLL_S, FIRST_COMPLETED).done):
                    pool.check()
                # Answers come before failures, so that no finished work is lost.
                for future in sorted(done, key=lambda each: each.cancelled() or bool(each.exception())):
                    answer, number = future.result(), running.pop(future)
                    del unfinished[number]
                    losses = 0
                    yield number, answer
            except pool.losses:
                losses += 1
                require(losses < _ATTEMPTS, *pool.complaint)
                running.clear()
                self._stop()

    def _started(self) -> _Pool:
        if self._pool is None:
            opening = _local_pool(self._jobs) if self._scheduler is None else _dask_pool(self._scheduler)
            self._pool = self._cleanup.enter_context(opening)
        return self._pool

    def _stop(self) -> None:
        self._pool = None
        self._cleanup.close()


def _cores() -> int:
    """Those that this process may use, which under a batch scheduler are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _local_pool(jobs: int) -> Iterator[_Pool]:
    import multiprocessing  # slow to import, and most commands start no workers
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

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
            yield _Pool(executor, jobs * _CALLS_PER_WORKER, (BrokenExecutor,), ("jobs", problem))
        finally:
            say_stop.send(None)
            executor.shutdown(cancel_futures=True)


def _become_worker(stop: "Connection") -> None:
    """Leave Ctrl-C to the parent, and exit even in the middle of a call when it says so or dies."""
    from multiprocessing import connection, parent_process

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # searching inherited objects for cycles would copy their pages
    parent = parent_process()
    assert parent is not None

    def exit_when_told() -> None:
        connection.wait([stop, parent.sentinel])
        os._exit(0)

    threading.Thread(target=exit_when_told, daemon=True).start()


@contextmanager
def _dask_pool(address: str) -> Iterator[_Pool]:
    """Dask itself reruns the calls of a worker that it loses, but with none left it would wait for ever."""
    from concurrent.futures import CancelledError

    example = "give the address that `dask scheduler` prints, as in tcp://HOST:8786"
    require(address.strip(), "scheduler", f"is empty; {example}")
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError
    except ImportError:
        raise InputError("scheduler", "needs Dask; run pip install 'clustersim[dask]'") from None
    try:
        client = Client(address, timeout=_PATIENCE_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError):
        raise InputError("scheduler", f"no Dask scheduler answers at {address}; {example}") from None

    def require_worker(problem: str) -> None:
        try:
            if not client.nthreads():
                client.wait_for_workers(1, timeout=_PATIENCE_S)
        except TimeoutError:
            raise InputError("scheduler", f"{problem}; start some with dask worker {address}") from None
        except (OSError, ClosedClientError):
            raise InputError("scheduler", f"{address} has stopped answering; start it again") from None

    with _silenced("distributed.client"), client:
        require_worker("has no workers")
        problem = (
            f"{address} keeps losing work; check its workers' memory, and that they have this clustersim"
        )
        losses = (KilledWorker, CancelledError, ClosedClientError, CommClosedError)
        room = sum(client.nthreads().values()) * _CALLS_PER_WORKER
        check = partial(require_worker, "has lost its last worker")
        yield _Pool(client.get_executor(pure=False), max(room, 1), losses, ("scheduler", problem), check)


@contextmanager
def _silenced(library: str) -> Iterator[None]:
    """Dask logs a traceback for each lost connection, which our own message explains."""
    import logging

    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
