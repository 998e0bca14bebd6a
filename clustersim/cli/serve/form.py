"""The app's form: its fields, the command line that they make, and which field an error is about."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, get_args

from clustersim.formats import list_presets
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.training import Precision, Recompute

Form = Mapping[str, str]  # by field. One that is left out is blank

VIEWS = ("run", "search", "compare", "campaign", "budget")
PASTED = "pasted"  # in place of a preset's name
_NEEDED = {"campaign": "days", "budget": "tokens"}
_ON = "try changes"  # the one choice of an option that takes no value
_SEARCHING = ("search", "budget")


class Field(NamedTuple):
    name: str  # a workload's key, or an option without its dashes
    label: str
    group: str
    views: tuple[str, ...] = VIEWS
    hint: str = ""
    choices: Sequence[str] = ()
    control: str = "text"  # or number, select, lines, or several: any of its choices
    is_searched: bool = False  # a search tries every value of it, unless it is given
    option: str = ""  # if it is not the name

    def arguments(self, view: str, value: str) -> Iterator[str]:
        """A value is joined to its option, so that no text can become an option of its own."""
        option = self.option or self.name
        if "." in self.name:
            yield f"--{'only' if self.is_searched and view in _SEARCHING else 'set'}={self.name}={value}"
        elif self.control in ("lines", "several"):
            for line in filter(None, map(str.strip, value.splitlines())):
                # What a message suggests can be pasted as it stands.
                yield from (
                    f"--{option}={each}" for each in re.split(rf"(?:^|\s+)--{option}[\s=]+", line) if each
                )
        else:
            yield f"--{option}" if self.choices == [_ON] else f"--{option}={value}"


@cache
def fields() -> dict[str, Field]:
    presets = list_presets()

    def size(key: str, label: str, group: str = "Layout") -> Field:
        return Field(key, label, group, control="number", is_searched=group == "Layout")

    def choice(key: str, label: str, group: str, choices: Sequence[str]) -> Field:
        return Field(key, label, group, choices=choices, control="select", is_searched=group == "Layout")

    def fault(option: str, label: str, hint: str) -> Field:
        return Field(option, label, "Faults", ("run",), hint)

    failing, clusters = ("campaign", "budget"), list(presets["topologies"])
    listed = [
        Field("workload", "Model", "Job", choices=[*presets["workloads"], PASTED], control="select"),
        Field("text", "config.json, launch script, arguments or YAML", "Job", control="lines"),
        Field("var", "The script's variables", "Job", hint="NNODES=8", control="lines"),
        Field("topology", "Cluster", "Job", choices=clusters, control="select"),
        Field("gpus", "GPUs", "Job", VIEWS[:-1], control="number"),
        Field("sizes", "GPUs to try", "Job", ("budget",), "512,1024", option="gpus"),
        Field("tokens", "Tokens to train on", "Plan", failing, "2T"),
        Field("days", "Days", "Plan", ("campaign",), "30"),
        Field("within", "Deadline", "Plan", ("budget",), "30d"),
        Field("gpu-hour", "Price of a GPU hour", "Plan", ("budget",), "2.50"),
        Field(
            "others",
            "Other clusters",
            "Beside it",
            ("compare", "budget"),
            "",
            clusters,
            "several",
            option="topology",
        ),
        Field("vary", "Vary", "Beside it", ("compare",), "gpus=64,128", control="lines"),
        Field("top", "Layouts to list", "Search", ("search",), "5"),
        Field("memory-margin", "Memory to leave", "Search", _SEARCHING, "4GiB"),
        Field("time-limit", "Stop after", "Search", _SEARCHING, "2min"),
        Field("gpu-mtbf", "A GPU fails every", "Failures", failing, "50000h"),
        Field("checkpoint-every", "Checkpoint every", "Failures", failing, "30min"),
        Field("restart", "A restart takes", "Failures", failing, "15min"),
        *(
            size(f"parallel.{axis}", axis.capitalize())
            for axis in ("tensor", "pipeline", "context", "expert")
        ),
        size("pipeline.chunks", "Chunks"),
        size("batch.micro", "Microbatch"),
        choice("data_parallel.zero", "ZeRO", "Layout", list("0123")),
        choice("recompute.mode", "Recompute", "Layout", get_args(Recompute.model_fields["mode"].annotation)),
        size("batch.sequence", "Sequence", "Batch and precision"),
        size("batch.total", "Global batch", "Batch and precision"),
        *(
            choice(
                f"precision.{key}",
                key.upper(),
                "Batch and precision",
                get_args(Precision.model_fields[key].annotation),
            )
            for key in ("fp8", "fp4")
        ),
        fault("slow-gpu", "Slow GPU", "5=0.8"),
        fault("slow-nic", "Slow NIC", "9=0.25"),
        fault("jitter", "Jitter", "0.02"),
        fault("expert-imbalance", "Hot experts", "1.5"),
        fault("fail", "A rank dies", "3=0.5s"),
        Field("advice", "Advice", "More", ("run",), choices=[_ON], control="select"),
        Field("set", "Any other settings", "More", hint="topology.node.nics=4", control="lines"),
    ]
    return {each.name: each for each in listed}


def pasted_name(text: str) -> str:
    """The name that it would have as a file, since readers go by that."""
    first = next(
        (line for line in map(str.strip, text.lstrip("\ufeff").splitlines()) if line[:1] not in "#`"), ""
    )
    if "--- arguments ---" in text:
        return "job.log"
    for pattern, name in (r"\{", "config.json"), ("--[a-z]", "job.args"), (r"\[[a-z_.]+\]", "job.toml"):
        if re.match(pattern, first):
            return name
    return "job.yaml" if re.match(r"---|[\w\"'.-]+ *:(\s|$)", first) else "job.sh"


def command_for(view: str, form: Form) -> tuple[list[str], dict[str, str]]:
    """The words after `clustersim`, and the text of any file that they name, by its name."""
    require(view in VIEWS, "view", f"is unknown; {did_you_mean(view, VIEWS)}")
    for name in form:
        require(name in fields(), name[:40], "is no field of the form")
    given = {
        name: form[name].strip() for name, each in fields().items() if view in each.views and name in form
    }
    for name, value in given.items():
        choices, chosen = (
            fields()[name].choices,
            value.splitlines() if name == "others" else [value] * bool(value),
        )
        require(
            not choices or set(chosen) <= set(choices),
            name,
            f"is not offered; {did_you_mean(value, choices)}",
        )
    if needed := _NEEDED.get(view):
        require(given.get(needed), needed, f"is needed, such as {fields()[needed].hint}")
    source, text = given.pop("workload", ""), given.pop("text", "")
    require(source, "workload", "choose a model")
    if source == PASTED:
        require(text, "text", "paste a job here, or choose a preset")
        source = pasted_name(text)
    else:
        given.pop("var", None)  # hidden along with the text
    require(
        given.get("topology") or not given.get("others"),
        "topology",
        "choose the cluster to put beside the others",
    )
    options = [
        word for name, value in given.items() if value for word in fields()[name].arguments(view, value)
    ]
    files = {source: text + "\n"} if form["workload"] == PASTED else {}
    return [view, source, *dict.fromkeys(options)], files


def as_typed(words: Sequence[str]) -> list[str]:
    """With values apart from their options, as people write them."""
    apart = (word.split("=", 1) if re.match(r"--[a-z-]+=[^-]", word) else [word] for word in words)
    return ["clustersim", *(part for parts in apart for part in parts)]


def blamed_field(error: InputError, view: str, form: Form) -> str:
    """The field to show it beside, or none."""
    shown = {name: each for name, each in fields().items() if view in each.views}
    if error.key in shown and (form.get(error.key) or not _is_listed(error.key, form.get("set", ""))):
        # A key that only the pasted text sets is wrong there.
        is_pasted = form.get("workload") == PASTED and "." in error.key and not form.get(error.key)
        return "text" if is_pasted and "is required" in error.problem else error.key
    for name in ("set", "vary", "var"):
        if name in shown and _is_listed(error.key or error.source, form.get(name, "")):
            return name
    options = re.findall(r"(?:^|\()--([a-z-]+)", f"{error.key or error.source} {error.problem}")
    if error.key == "routing.imbalance":
        options.append("expert-imbalance")
    for option in filter(None, (error.key.replace("_", "-"), *options)):
        if named := [name for name, each in shown.items() if option in (name, each.option)]:
            return named[0]
    # A study with nothing legal to try lists the reasons, each under its key.
    for key in re.findall(r"\s([a-z_.]+)[:=]", error.problem):
        if "vary" in shown and _is_listed(f"{key}=", form.get("vary", "")):
            return "vary"
        if key in shown and form.get(key):
            return str(key)
    if form.get("workload") == PASTED:
        return "text"
    # A preset is sound, so some change is to blame, and a message that offers --set belongs beside that.
    return "set" if error.key.partition(".")[2] or form.get("set") else ""


def _is_listed(word: str, lines: str) -> bool:
    return bool(word) and word in lines
