"""Functions for workers to run. They live here so that a process that was not forked can import them."""

import os
import time
from pathlib import Path

from clustersim import InputError


def process_id(_: object) -> int:
    return os.getpid()


def refuse(key: str) -> None:
    raise InputError(key, "is wrong", "job.yaml")


def square_or_die_once(item: tuple[int, Path]) -> int:
    number, mark = item
    if number == 3 and not mark.exists():
        mark.touch()
        os._exit(1)
    return number**2


def interrupt_or_sleep(seconds: float) -> None:
    if not seconds:
        raise KeyboardInterrupt
    time.sleep(seconds)
