"""The words that the table, the picture and the page share."""

from itertools import groupby

from clustersim.report.wording import degrees, duration, printable
from clustersim.spec.stages import split_layers
from clustersim.spec.training import Recompute
from clustersim.studies.search.findings import Found, Search


def title(search: Search) -> str:
    return printable(f"{search.workload} on {search.gpus:,} GPUs of {search.topology}")


def verdict(search: Search) -> list[str]:
    if search.layouts:
        best, own = search.layouts[0], search.own
        gain = f", {search.speedup(best):.2f} times as fast as yours" if own else ""
        unfit = ", which does not fit" if own and not own.fits(search.margin_gib) else ""
        lines = [f"The best step takes {duration(best.step_time_s, 4)}{gain}{unfit}."]
        if search.complete and own and not unfit and own.step_time_s < best.step_time_s:
            lines.append("Yours lies outside the space searched; loosen --only, or try --all-schedules.")
        return lines
    if search.closest is None:
        return ["No layout had been found yet."]
    spare = f", less a margin of {search.margin_gib:g}" if search.margin_gib else ""
    needs = f"{search.closest.required_gib:,.1f} GiB of a GPU's {search.capacity_gib:,.1f}{spare}"
    more = search.on_more_gpus
    return [
        f"NOTHING FITS: the closest layout needs {needs}.",
        f"The fewest GPUs found to do are {more.run['gpus']:,}: {describe(more)}."
        if more
        else "No larger number of GPUs was found to do either.",
    ]


def shown(search: Search, most: int | None = None) -> dict[str, Found]:
    """The layouts to show, by name."""
    named = {str(place): found for place, found in enumerate(search.layouts[:most], 1)}
    return named | {
        name: found for name, found in (("closest", search.closest), ("yours", search.own)) if found
    }


def figures(search: Search, found: Found) -> dict[str, str]:
    return {
        "Step": duration(found.step_time_s, 4),
        **({"Speedup": f"{search.speedup(found):.3f}"} if search.own else {}),
        "MFU": f"{found.run['mfu']:.1%}",
        "GiB": f"{found.required_gib:,.1f}",
        "Layout": describe(found) + " (does not fit)" * (not found.fits(search.margin_gib)),
    }


def fates(search: Search) -> list[tuple[int, str]]:
    """What became of how many layouts."""
    passed_over = "a lower bound on their time rules them out" if search.complete else "were not simulated"
    counts = [
        *(
            (count, printable(f"are illegal, as in {key}: {example}"))
            for key, count, example in search.illegal
        ),
        (search.considered - search.fitting, "need too much memory"),
        (search.fitting - len(search.times), f"fit, but {passed_over}"),
        (len(search.times), "fit, and were simulated"),
    ]
    return [(count, fate) for count, fate in counts if count]


def describe(found: Found) -> str:
    """As in "tp2 pp4 dp128, 5 chunks, microbatch 1, ZeRO-1, layers 3 4x18 5"."""
    workload, parallel, pipeline = found.workload, found.workload.parallel, found.workload.pipeline
    sizes = [len(stage.layers) for stage in split_layers(workload)]
    runs = [(size, len(list(run))) for size, run in groupby(sizes)]
    chunks = len(sizes) // parallel.pipeline
    phrases = [
        degrees(workload, found.run["data_parallel"]),
        pipeline.schedule * (pipeline.schedule not in ("1f1b", "interleaved")),
        f"{chunks} chunks" * (chunks > 1),
        f"microbatch {workload.batch.micro}",
        f"ZeRO-{workload.data_parallel.zero}",
        _recompute(workload.recompute),
        ("layers " + " ".join(f"{size}x{n}" if n > 1 else str(size) for size, n in runs)) * (len(runs) > 1),
    ]
    return ", ".join(filter(None, phrases))


def _recompute(recompute: Recompute) -> str:
    if recompute.mode == "selective":
        return "recompute " + "+".join(recompute.modules)
    if recompute.mode == "full":
        return f"recompute {recompute.layers} per chunk" if recompute.method == "block" else "full recompute"
    return ""
