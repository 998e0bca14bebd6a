"""A workload's settings while they are being worked out from flags."""

import math
from collections.abc import Collection
from typing import Any

from clustersim.formats.megatron.arguments import Arguments
from clustersim.formats.megatron.mapping import DEFAULTS, MODELLED, Choice, Switch, Value
from clustersim.formats.settings import Settings
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number


class Draft:
    """Settings by dotted key. Reads see the overrides, so that derived settings follow them."""

    def __init__(self, arguments: Arguments, overrides: Settings) -> None:
        self.flags = arguments.modelled
        self.warnings = arguments.warnings
        self.overrides = overrides
        self.settings: Settings = dict(DEFAULTS)
        for flag, row in MODELLED.items():
            match row if flag in self.flags else None:
                case Value(key=key, arity=arity):
                    self.settings[key] = self.flags[flag] if arity == "many" else self.flags[flag][0]
                case Switch(key=key, sets=value):
                    self.settings[key] = value
                case Choice() as choice:
                    self.settings[choice.key] = self._chosen(choice)

    def get(self, key: str, default: object = None) -> Any:
        return self.overrides.get(key, self.settings.get(key, default))

    def whole(self, key: str, default: int = 0) -> int:
        value = self.get(key)
        try:
            return default if value is None else whole_number(value)
        except ValueError as failure:
            raise InputError(key, str(failure)) from None

    def numbers(self, flag: str) -> list[float]:
        try:
            numbers = [float(word) for word in self.flags.get(flag, ())]
        except ValueError:
            numbers = [math.nan]
        require(all(map(math.isfinite, numbers)), flag, "must be a number, such as 1.0")
        return numbers

    def words(self, flag: str, choices: Collection[str]) -> list[str]:
        """The flag's values, each spelt as in `choices`."""
        spellings = {choice.lower(): choice for choice in choices}
        for word in self.flags.get(flag, ()):
            if word.lower() not in spellings:
                raise InputError(flag, f"cannot be {word[:60]!r}; {did_you_mean(word, choices)}")
        return [spellings[word.lower()] for word in self.flags.get(flag, ())]

    def flags_setting(self, key: str) -> list[str]:
        return [flag for flag in self.flags if MODELLED[flag].key == key]

    def no_effect(self, needs: str, *flags: str) -> None:
        """Warn about those of `flags` that were given."""
        if given := [flag for flag in flags if flag in self.flags]:
            verb = "has" if len(given) == 1 else "have"
            self.warnings.append(f"{', '.join(given)} {verb} no effect without {needs}")

    def drop(self, needs: str, *flags: str) -> None:
        """Unset the keys of flags that do nothing in this job."""
        self.no_effect(needs, *flags)
        for flag in flags:
            self.settings.pop(MODELLED[flag].key, None)

    def not_modelled(self, what: str, instead: str) -> None:
        self.warnings.append(f"{what} is not modelled; {instead}")

    def _chosen(self, row: Choice) -> object:
        words = self.words(row.flag, [*row.words, *row.stand_ins])
        require(words, row.flag, "needs a value after it")
        word = row.stand_ins.get(words[0], words[0])
        if len(set(words)) > 1:
            self.not_modelled(f"{row.flag} with a value per layer", f"every layer uses {word}")
        elif word != words[0]:
            self.not_modelled(f"{row.flag} {words[0]}", f"it is simulated as {word}")
        return row.words[word]
