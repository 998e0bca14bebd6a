"""`diagnose`: reads each rank's trace in turn, and compares the ranks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from clustersim.formats.profiles import find_profiles, read_profile
from clustersim.result.result import SCHEMA_VERSION
from clustersim.spec.errors import InputError
from clustersim.studies.diagnosis import suspects as find
from clustersim.studies.diagnosis.suspects import Calls, CommOp, KernelKey, Place, Suspect, Timing, Transfer
from clustersim.studies.workers import Progress

_USUAL_GPUS_PER_HOST = 8
_NAMED = 8


@dataclass(frozen=True)
class Diagnosis:
    """`to_dict` gives what `clustersim diagnose --json` prints."""

    suspects: tuple[Suspect, ...]  # most likely first
    traced_ranks: int
    gpus_compared: int
    nics_compared: int
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        suspects = [vars(each) | {"ranks": list(each.ranks)} for each in self.suspects]
        lists = {"suspects": suspects, "warnings": list(self.warnings)}
        return {"schema_version": SCHEMA_VERSION, **vars(self), **lists}


class _Rank(NamedTuple):
    """What is kept of a trace, so that only one is ever in memory."""

    file: Path
    world_size: int | None
    host: str | None
    device: int
    kernels: Mapping[KernelKey, Timing]
    calls: Calls


def diagnose(folder: str | Path, *, progress: Progress | None = None) -> Diagnosis:
    """Find slow GPUs and NICs in a folder that holds a trace from PyTorch's profiler for each rank.

    `progress` is called with the number of files read, and the number in all.
    """
    files, others = find_profiles(folder)
    ranks, repeats = _read(files, progress)
    places, guessed = _places(ranks)
    gpus = find.gpu_speeds({number: rank.kernels for number, rank in ranks.items()})
    transfers = find.best_transfers({number: rank.calls for number, rank in ranks.items()})
    ops = find.transfer_speeds(transfers, places)
    nic_suspects, unexplained = find.slow_nics(ops, places)
    nics = {rank for op in ops for rank in op.ranks}

    def warnings() -> Iterator[str]:
        if others:
            yield f"skipped, as they are not traces: {_some([file.name for file in others])}"
        if repeats:
            yield f"skipped, as an earlier file has the same rank: {_some([file.name for file in repeats])}"
        if len(ranks) < (world := next(iter(ranks.values())).world_size or 0):
            yield f"only {len(ranks):,} of {world:,} ranks are traced; groups with others were not timed"
        if unchecked := sorted(ranks.keys() - gpus.keys()):
            yield f"GPUs not checked, as they share too few kernels with others: rank {_some(unchecked)}"
        if not any(op.ranks for rank in ranks.values() for op in rank.calls):
            yield (
                "NICs not checked, as no kernel names its collective, size and process group; "
                "profile with a recent PyTorch 2 and record_shapes=True"
            )
        elif len({place.host for place in places.values()}) > 1 and (
            unchecked := sorted(ranks.keys() - nics)
        ):
            yield f"NICs not checked, as no other group makes like transfers: rank {_some(unchecked)}"
            yield from _to_check_by_hand(transfers, places, set(unchecked))
        if guessed and nics:
            yield f"no hosts or devices are named, so each {_USUAL_GPUS_PER_HOST} ranks count as a host"
        if among := sorted({rank for op in unexplained for rank in op.ranks}):
            yield f"no NIC explains slow transfers among rank {_some(among)}; a link may be slow or shared"

    # A GPU's own kernels are direct evidence, and a NIC is only inferred.
    suspects = sorted(
        [*find.slow_gpus(gpus), *nic_suspects], key=lambda each: (each.kind != "gpu", each.speed)
    )
    return Diagnosis(tuple(suspects), len(ranks), len(gpus), len(nics), tuple(warnings()))


def _read(files: Sequence[Path], progress: Progress | None) -> tuple[dict[int, _Rank], list[Path]]:
    """The ranks in order, and the files that repeat one."""
    ranks: dict[int, _Rank] = {}
    repeats = []
    for done, file in enumerate(files):
        if progress:
            progress(done, len(files))
        profile = read_profile(file)
        if (first := next(iter(ranks.values()), None)) and first.world_size != profile.world_size:
            problem = f"differs from that of {first.file.name}; keep one job's traces in a folder"
            raise InputError("distributedInfo.world_size", problem, str(file))
        if profile.rank in ranks:
            repeats.append(file)
        else:
            place = profile.world_size, profile.host, profile.device
            ranks[profile.rank] = _Rank(file, *place, find.time_kernels(profile), find.list_calls(profile))
    return dict(sorted(ranks.items())), repeats


def _places(ranks: Mapping[int, _Rank]) -> tuple[dict[int, Place], bool]:
    """Where each rank runs, and whether that is a guess."""
    if all(rank.host for rank in ranks.values()):
        return {number: Place(rank.host, rank.device) for number, rank in ranks.items()}, False
    if any(rank.device for rank in ranks.values()):  # launchers number a host's ranks in its devices' order
        return {number: Place(number - rank.device, rank.device) for number, rank in ranks.items()}, False
    return {number: Place(*divmod(number, _USUAL_GPUS_PER_HOST)) for number in ranks}, True


def _to_check_by_hand(
    transfers: Mapping[CommOp, Transfer], places: Mapping[int, Place], unchecked: set[int]
) -> Iterator[str]:
    """A trace does not give a NIC's rate, but its reader can find out what a transfer should take."""
    between_hosts = [
        op
        for op in transfers
        if not unchecked.isdisjoint(op.ranks) and len({places[rank].host for rank in op.ranks}) > 1
    ]
    if between_hosts:
        op = max(between_hosts, key=lambda each: transfers[each].seconds)
        size, seconds = transfers[op]
        yield (
            f"a slow NIC is not ruled out: {op.name} of {size / 2**20:,.0f} MiB among "
            f"{len(op.ranks):,} ranks took {1e3 * seconds:,.2f} ms at best; "
            "compare that with nccl-tests or `clustersim collective`"
        )


def _some(items: Sequence[object]) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(map(str, items[:_NAMED])) + more
