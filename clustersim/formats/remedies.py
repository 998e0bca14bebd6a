"""What else to set, when an override breaks a setting that came with the workload."""

import shlex
from collections.abc import Callable, Collection

from clustersim.formats.settings import Settings
from clustersim.spec.errors import InputError
from clustersim.spec.fields import as_typed
from clustersim.spec.workload import Workload

_THE_JOB_ITSELF = ("model.", "batch.", "parallel.", "precision.dtype", "cluster.")


def also_to_set(error: InputError, chosen: Collection[str], build: Callable[[Settings], object]) -> str:
    """The `--set` options that restore defaults until `build` accepts them, or nothing if none do.

    Neither the keys that the user has `chosen` nor the model, batch and parallel sizes are touched.
    """
    fields = dict(Workload.keys_and_fields())
    resets: Settings = {}
    key = error.key
    while key in fields and key not in (*chosen, *resets) and not key.startswith(_THE_JOB_ITSELF):
        resets[key] = fields[key].get_default(call_default_factory=True)
        try:
            build(resets)
        except InputError as further:
            key = further.key
        else:
            return " ".join(f"--set {shlex.quote(f'{each}={as_typed(resets[each])}')}" for each in resets)
    return ""
