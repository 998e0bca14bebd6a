"""Writes settings.md from the help of the specs' own fields. A test fails when the page is stale."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from clustersim import Topology, Workload

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

Workloads and topologies are YAML files of the keys below, nested by their dots. `clustersim show NAME` prints
a preset to start from.

- `base: NAME` starts from a preset or another file, and changes only what follows.
- `--set KEY=VALUE` overrides a workload's key, and `--set topology.KEY=VALUE` a topology's. `null` unsets.
- Quantities carry units: `80 GiB`, `400 Gb/s`, `900 GB/s`, `989 TFLOP/s`, `5 us`. Bare numbers are bytes,
  seconds and FLOPs. Case matters, since `Gb` and `GB` are eight times apart.
- An unknown key is refused. A setting that would do nothing is
  [refused or warned of](model.md#settings-with-no-effect).

This page is written by `python docs/write_settings.py`.
"""


def choices(annotation) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def default(field) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value).replace("True", "true").replace("False", "false")


def table(spec) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in spec.keys_and_fields():
        listed = choices(field.annotation)
        meaning = (field.description or "") + (f" ({', '.join(listed)})" if len(listed) > 1 else "")
        meaning = meaning.replace("|", "\\|").replace("*", "\\*")
        rows.append(f"| `{key}` | {default(field)} | {meaning} |")
    return "\n".join(rows)


def page() -> str:
    return f"{INTRODUCTION}\n## Workload\n\n{table(Workload)}\n\n## Topology\n\n{table(Topology)}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
