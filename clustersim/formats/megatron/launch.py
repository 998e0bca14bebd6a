"""A command that starts a training: its GPU count, Megatron's arguments, and what is unknown in them."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from clustersim.formats.megatron.catalogue import other_flags
from clustersim.formats.megatron.launchers import gpu_factors
from clustersim.formats.megatron.mapping import MODELLED, RENAMED, REPLACED, Arity, key_for
from clustersim.formats.shell.scope import Scope
from clustersim.formats.shell.script import Command
from clustersim.formats.shell.unknowns import MARK, marks
from clustersim.spec import limits
from clustersim.spec.errors import require

GPUS = "cluster.gpus"

_HOLDS_FLAGS = re.compile("ARGS|OPTS|OPTIONS|FLAGS|EXTRA", re.IGNORECASE)


def is_training(command: Command) -> bool:
    """Data preparation takes some of Megatron's flags too, but not the model's size."""
    keys = {key_for(_flag(word)) for word in command.words}
    runs_pretrain = re.search(
        r"(python|torchrun|deepspeed).*\bpretrain_\w+\.py ", " ".join(command.words)[:4096]
    )
    return bool(keys & {"model.layers", "model.hidden"} or runs_pretrain)


class Launch:
    """Unknowns are left out of `arguments`. Those that matter are in `needs`, unless their key is `given`."""

    def __init__(self, command: Command, scope: Scope, given: Collection[str]) -> None:
        self._scope = scope
        self._given = given
        self.line = scope.line = command.line
        self.needs: list[tuple[str, str]] = []  # text with marks in it, and the flag or key that it feeds
        start = _start_of_arguments(command.words)
        self.gpus = None if GPUS in given else self._gpus(command.words[:start])
        self.arguments = [MARK.sub("?", word) for word in self._known(command.words[start:])]

    def _gpus(self, launcher: Sequence[str]) -> int | None:
        factors = gpu_factors(launcher, self._scope)
        hidden = [word for word in launcher if self._may_hide_size(word, launcher)]
        if unknown := marks(*factors, *hidden):
            self.needs.append((unknown, GPUS))
            return None
        is_count = all(re.fullmatch("[0-9]{1,9}", factor) for factor in factors)
        require(
            is_count and 1 <= math.prod(map(int, factors)) <= limits.GPUS,
            f"line {self.line}",
            f"launches {' x '.join(factors)[:60]} processes; it must be a number from 1 to {limits.GPUS}",
        )
        return math.prod(map(int, factors)) if factors else None

    def _may_hide_size(self, word: str, launcher: Sequence[str]) -> bool:
        if not MARK.fullmatch(word):
            return False
        size = re.compile(r"--(nnodes|nproc|num.nodes|num.gpus|ntasks|nodes)|\b(torchrun|deepspeed)\b")
        if options := self._scope.unknowns[word].options:
            return any(map(size.search, options))
        return self._holds_flags(word) and not any(
            each.startswith(("--nproc", "--ntasks")) for each in launcher
        )

    def _known(self, words: Sequence[str]) -> Iterator[str]:
        for flag, *rest in _grouped(words):
            values: list[str] = []
            for word in rest:
                if marks(word) and self._is_stray(word, flag, values):
                    self.needs += [(word, "")] * self._matters(word)
                else:
                    values.append(word)
            key = key_for(flag)
            if marks(flag):
                self.needs.append((flag, ""))
            elif key and (unknown := marks(*values)):
                self.needs += [(unknown, flag)] * (key not in self._given)
            else:
                yield from filter(None, [flag])
                yield from values

    def _is_stray(self, word: str, flag: str, values: list[str]) -> bool:
        """Whether an unknown stands where flags would, and not for a value of this flag."""
        arity = _arity(flag)
        if MARK.fullmatch(word) and any("--" in each for each in self._scope.unknowns[word].options):
            return True
        if arity == "many":
            return self._holds_flags(word)
        return arity == "none" or bool(values)

    def _holds_flags(self, word: str) -> bool:
        return bool(MARK.fullmatch(word) and _HOLDS_FLAGS.search(self._scope.unknowns[word].variable))

    def _matters(self, stray: str) -> bool:
        """It does not if every flag that it may stand for changes nothing."""
        waiting, seen = [stray], {stray}
        while waiting:
            word = waiting.pop()
            if not MARK.fullmatch(word) or not (options := self._scope.unknowns[word].options):
                return True
            for flag, *values in (group for each in options for group in _grouped(each.split())):
                other = other_flags().get(flag)
                if flag and (other.matters if other else key_for(flag) not in self._given):
                    return True
                strays = {
                    w for at, w in enumerate(values) if marks(w) and self._is_stray(w, flag, values[:at])
                }
                waiting += strays - seen
                seen |= strays
        return False


def _start_of_arguments(words: Sequence[str]) -> int:
    """After the Python file, or if none is named, at the first of Megatron's flags."""
    modelled = next((at for at, word in enumerate(words) if key_for(_flag(word))), len(words))
    if files := [at for at, word in enumerate(words[:modelled]) if word.endswith(".py")]:
        return files[-1] + 1
    return next((at for at, word in enumerate(words[:modelled]) if _flag(word) in other_flags()), modelled)


def _grouped(words: Sequence[str]) -> list[list[str]]:
    """Each flag with the words after it. Those before any flag come first, after an empty one."""
    groups = [[""]]
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        else:
            groups[-1].append(word)
    return groups


def _flag(word: str) -> str:
    return word.partition("=")[0]


def _arity(flag: str) -> Arity:
    if not flag or flag in REPLACED:
        return "none"
    row = MODELLED.get(RENAMED.get(flag, flag)) or other_flags().get(flag)
    return row.arity if row else "many"
