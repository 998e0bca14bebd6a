"""The flags that set nothing in a workload, as listed in `other_flags.yaml`."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.documents import parse_yaml
from clustersim.formats.megatron.mapping import Arity
from clustersim.formats.text import read_text


class OtherFlag(NamedTuple):
    arity: Arity
    matters: bool
    reason: str
    neutral_value: str


@cache
def other_flags() -> dict[str, OtherFlag]:
    classes = parse_yaml(read_text(Path(__file__).with_name("other_flags.yaml")))
    flags = {}
    for name, groups in classes.items():
        for reason, entries in groups.items():
            for entry in entries.split():
                flag, equals, value = entry.partition("=")
                arity: Arity = "many" if value == "..." else "one" if equals else "none"
                flags[flag] = OtherFlag(arity, name == "not modelled", reason, value.removesuffix("..."))
    return flags
