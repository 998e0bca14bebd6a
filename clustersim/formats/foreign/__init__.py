"""Other tools' files as settings: Hugging Face's config.json, DeepSpeed's JSON and SimuMax's three kinds."""

import reprlib
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from importlib import import_module
from itertools import groupby
from typing import Any

from clustersim.formats.cells import readings
from clustersim.formats.settings import NO_LAYOUT, Settings, fallback
from clustersim.spec import limits
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number

# Any one of these keys tells a file's kind. SimuMax's models have a model_type too, so they come first.
_MARKS = {
    ("simumax_system", "read_system"): {"accelerator", "networks", "sys_name"},
    ("simumax_job", "read_strategy"): {"seq_len", "micro_batch_num", "tp_size"},
    ("simumax_job", "read_model"): {"layer_num", "head_num"},
    ("deepspeed", "read_config"): {"zero_optimization", "train_batch_size", "train_micro_batch_size_per_gpu"},
    ("huggingface", "read_config"): {"model_type", "architectures", "num_hidden_layers"},
}
_OF_TRANSFORMERS = {"architectures", "num_hidden_layers"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
USUAL_SEQUENCE = 4096
WHOLE_ON_EACH_GPU = (
    "no layout was given, so the workload's own has the whole model on each GPU: parallel.tensor, "
    "pipeline, context and expert are 1. --set or --with gives a layout; `search` finds one"
)


def translated(document: Settings, source: str) -> Settings | None:
    """Another tool's document as our settings, or None if it is one of ours."""
    if "base" in document or any(isinstance(document.get(key), dict) for key in ("model", "device")):
        return None
    # A config.json may have any key of the others as an extra one.
    keys = document.keys() & _OF_TRANSFORMERS or document.keys()
    for (module, reader), marks in _MARKS.items():
        if keys & marks:
            return dict(getattr(import_module(f"{__name__}.{module}"), reader)(Keys(document, source)))
    return None


class Keys:
    """Another tool's mapping. It remembers what has been read, so that no key is dropped in silence.

    A null counts as a missing key, and a missing key with no default is an error. `defaults` are for
    keys that are absent, and not for those that a null turns off.
    """

    def __init__(
        self, values: dict[str, Any], source: str = "", prefix: str = "", defaults: Settings | None = None
    ) -> None:
        self.values = values
        self.source = source
        self.prefix = prefix
        self.defaulted: Settings = {}  # those of `defaults` that have been used
        self._defaults = defaults or {}
        self._read: dict[str, Keys | None] = {}

    def error(self, key: str, problem: str) -> InputError:
        return InputError(self.prefix + key, problem)

    def get(self, key: str, default: object = None) -> Any:
        self._read.setdefault(key, None)
        if key not in self.values and key in self._defaults:
            return self.defaulted.setdefault(key, self._defaults[key])
        return default if self.values.get(key) is None else self.values[key]

    def whole(self, key: str, default: int | None = None, *, least: int = 0, most: int = limits.WIDTH) -> int:
        try:
            number = whole_number(self._required(key, default))
        except ValueError as failure:
            raise self.error(key, str(failure)) from None
        require(least <= number <= most, self.prefix + key, f"must be from {least} to {most}, not {number}")
        return number

    def count(self, key: str, default: int | None = None, *, most: int = limits.WIDTH) -> int:
        return self.whole(key, default, least=1, most=most)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._required(key, default)
        if "," in str(value) or (number := readings(str(value)).get(".", -1)) < 0:
            raise self.error(key, f"must be a number of 0 or more, such as 0.5, not {reprlib.repr(value)}")
        return number

    def positive(self, key: str, default: float | None = None) -> float:
        number = self.number(key, default)
        require(1e-9 < number < 1e9, self.prefix + key, f"must be above 0 and below 1e9, not {number:g}")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        return _BOOLEANS[self.word(key, _BOOLEANS, str(default))]

    def word(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        word = str(self._required(key, default)).strip().lower()
        if word not in choices:
            raise self.error(key, f"{word[:60]!r} is not modelled; {did_you_mean(word, choices)}")
        return word

    def items(self, key: str) -> list[Any]:
        items: list[Any] = self.get(key, [])
        require(isinstance(items, list), self.prefix + key, "must be a list, in square brackets")
        return items

    def wholes(self, key: str) -> set[int]:
        return {Keys({key: item}, prefix=self.prefix).whole(key) for item in self.items(key)}

    def section(self, key: str) -> "Keys":
        """A missing section is empty."""
        values = self.get(key, {})
        require(isinstance(values, dict), self.prefix + key, "must be a section, in curly brackets")
        section = self._read[key] = self._read[key] or Keys(values, self.source, f"{self.prefix}{key}.")
        return section

    def ignore(self, *patterns: str) -> None:
        """Keys that are known not to matter, with * for any text."""
        for key in self.values:
            if any(fnmatchcase(key, pattern) for pattern in patterns):
                self.get(key)

    def ignore_off(self, but: Collection[str] = ()) -> None:
        """Keys that are false or 0, and sections that are not enabled."""
        for key, value in self.values.items():
            if key not in but and not (value.get("enabled", True) if isinstance(value, dict) else value):
                self.get(key)

    @property
    def asked(self) -> list[str]:
        return list(self._read)

    def unread(self) -> list[str]:
        """Keys of one section share a pair of brackets, as in a.{b, c}."""
        names = []
        for key, value in self.values.items():
            if (section := self._read.get(key)) and (inner := section.unread()):
                names.append(f"{key}.{inner[0]}" if len(inner) == 1 else f"{key}.{{{', '.join(inner)}}}")
            elif key not in self._read and value not in (None, {}):
                names.append(key)
        return names

    def warnings(self, file: str) -> list[str]:
        unread = self.unread()
        return [f"these keys of {file} are not modelled: {', '.join(unread)}"] if unread else []

    def _required(self, key: str, default: object) -> Any:
        if (value := self.get(key, default)) is None:
            raise self.error(key, "is required; add it")
        return value


def as_workload(model: Settings, sequence: int = USUAL_SEQUENCE) -> Settings:
    """The model, with what it needs to run if no other file or override gives a layout."""
    settings: Settings = {
        "model": model,
        NO_LAYOUT: fallback("parallel", {}, WHOLE_ON_EACH_GPU),
        "no batch": fallback(
            "batch.sequence", sequence, f"no sequence length was given, so batch.sequence is {sequence}"
        ),
    }
    if model.get("moe"):  # experts cannot be combined with tensor parallelism otherwise
        settings["no sequence parallelism"] = fallback("parallel.sequence", True)
    return settings


def layer_pattern(flags: Iterable[bool]) -> str:
    """As `layer_flags`, but a frequency of 1 for every layer."""
    listed = list(flags)
    return "1" if all(listed) else layer_flags(listed)


def layer_flags(flags: Iterable[bool]) -> str:
    """As in [0]*3+[1]*58, or [1,0]*12."""
    bits = list(map(int, flags))
    runs = [(bit, len(list(run))) for bit, run in groupby(bits)]
    if len(runs) > 8:  # a long sum nests too deeply for the parser
        period = next(n for n in range(1, len(bits) + 1) if bits == bits[:n] * (len(bits) // n))
        return f"{bits[:period]}*{len(bits) // period}".replace(" ", "").removesuffix("*1")
    return "+".join(f"[{flag}]*{length}" for flag, length in runs)
