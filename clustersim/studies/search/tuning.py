"""What a competent user of Megatron-LM switches on, for a model whose file gives no layout.

None of it changes the precision, a key that the user set, or the release that the arguments are written for.
"""

from collections.abc import Iterator
from operator import attrgetter

from clustersim.formats.megatron import check_megatron_runs
from clustersim.formats.settings import value_at
from clustersim.spec.errors import InputError, require
from clustersim.spec.fields import as_typed
from clustersim.spec.rules import idle_settings
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.layout import Layout, Recompute, Shape, Split, Template, Variant

# Each key's values, best first. A key may need those above it.
OPTIONS: dict[str, tuple[object, ...]] = {
    "parallel.sequence": (True,),
    "overlap.tensor": (True,),
    "data_parallel.overlap_grad_reduce": (True,),
    "data_parallel.overlap_param_gather": (True,),
    "fusion.cross_entropy": ("te", "native"),
    "experts.dispatcher": ("hybridep", "deepep"),
    "fusion.permute": (True,),
    "fusion.router": (True,),
    "overlap.experts": (True,),
    "overlap.delay_wgrad": (True,),
    "overlap.shared_experts": (True,),
}


def tuned(own: Workload, topology: Topology, gpus: int, shape: Shape) -> list[Shape]:
    """The shape with each set of options that is worth trying in it."""
    stated = own.model_dump(exclude_unset=True)
    # With no global batch, a shape that is legal with some pipeline is legal with none.
    template = Template(own.model_copy(update={"batch": own.batch.model_copy(update={"total": None})}), gpus)
    recipes = (
        [key for key in OPTIONS if key not in left_out and value_at(stated, key) is None]
        for left_out in _left_out(own, topology, shape)
    )
    return list(dict.fromkeys(_switched_on(template, shape, keys) for keys in recipes))


def assumed(own: Workload, workload: Workload) -> list[str]:
    """What a layout of `own` has switched on, as KEY=VALUE."""
    values = {key: attrgetter(key)(workload) for key in OPTIONS if own.is_bare}
    changed = (key for key in values if values[key] != attrgetter(key)(own) and values[key] in OPTIONS[key])
    return [f"{key}={as_typed(values[key])}" for key in changed]


def check_distinct(variant: Variant) -> None:
    """Refuse a layout that cannot use combined 1F1B. Without that, it is the one that `tuned` also gave."""
    is_repeated = "overlap.experts" in variant.dropped & dict(variant.layout.shape.options).keys()
    require(not is_repeated, "overlap.experts", "needs interleaving or no pipeline, and no full recompute")


def _left_out(own: Workload, topology: Topology, shape: Shape) -> Iterator[set[str]]:
    """For each recipe, the keys that it does without, although the workload's rules would allow them."""
    model, domain, never = own.model, topology.node.gpus, set[str]()
    if own.framework.name != "megatron":
        never |= OPTIONS.keys() - {"parallel.sequence"}
    # Transformer Engine's buffers lie within a scale-up domain, and are sized for plain attention and an MLP.
    if shape.tensor > domain or model.mla or model.pattern or model.delta_net:
        never.add("overlap.tensor")
    if model.pattern:  # combined 1F1B schedules the parts of a transformer layer
        never.add("overlap.experts")
    # Both dispatchers need Hopper or later, which is where cuDNN's attention is the default.
    if topology.device.kernels.attention != "cudnn" or shape.expert == 1:
        never.add("experts.dispatcher")
    # Combined 1F1B costs host time and a dispatcher costs SMs, so short transfers may not repay them.
    yield never | {"overlap.experts"}
    if shape.expert * shape.expert_tensor > domain:
        yield never
    elif shape.expert > 1:
        yield never | {"overlap.experts", "experts.dispatcher"}


def _switched_on(template: Template, shape: Shape, keys: list[str]) -> Shape:
    """With each key at the first of its values that takes effect, and costs no other setting or release."""
    before = _probe(template, shape)
    for key in keys if before else ():
        for value in OPTIONS[key]:
            tried = shape._replace(options=(*shape.options, (key, value)))
            if _probe(template, tried) == before:
                shape = tried
                break
    return shape


def _probe(template: Template, shape: Shape) -> tuple[object, ...] | None:
    """The settings that do nothing in this shape, and the release that runs it or the key that none does.

    None if it is illegal.
    """
    try:
        variant = template.fit(Layout(shape, Split(), Recompute(), 1))
    except InputError:
        return None
    workload = variant.job.workload
    idle = {warning.partition(" ")[0] for warning in idle_settings(workload)} & OPTIONS.keys()
    try:
        return variant.dropped, idle, check_megatron_runs(workload)
    except InputError as error:
        return variant.dropped, idle, error.key
