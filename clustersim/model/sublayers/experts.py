"""The mixture of experts: a router, routed experts between a dispatch and a combine, and shared experts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from clustersim.model.dispatch import Dispatch, ExpertLoad
from clustersim.model.groups import on_group
from clustersim.model.linear import local_linear, replicated_linear
from clustersim.model.pointwise import activation, add, gated
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.sublayers.mlp import Mlp
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.spec.checks import idle_without, only_with, require_divides
from clustersim.spec.constants import constant
from clustersim.spec.errors import require
from clustersim.spec.model import MixtureOfExperts
from clustersim.spec.workload import Workload

_ROUTER_CALLS, _GROUP_LIMIT_CALLS, _AUX_LOSS_CALLS, _FUSED_LOSS_CALLS, _CAPACITY_CALLS = constant(
    "layers",
    (10, 8, 12, 9, 6),
    "a router runs {} kernels, {} more for groups, {} for its loss (fused: 1 and {}), and {} to drop or pad",
    when=lambda w: w.model.moe,
)
_RANDOM_CALLS = constant(
    "layers", 2, "random scores take {} kernels", "Megatron-LM 0.19", lambda w: w.experts.force_balance
)
_ROUTER_SAVES = constant(
    "memory", 3, "an unfused router saves {} copies of its scores", when=lambda w: w.model.moe
)


@dataclass(frozen=True)
class Experts(Sublayer):
    letter, norm_name, folds_norm, module = "E", "MLP norm", False, "moe"
    adds_bias, scope, norm_parts = True, "moe", ("mlp_norm", "moe_router")

    moe: MixtureOfExperts
    load: ExpertLoad
    below_threshold: frozenset[str]  # the modules with too few tokens to be recomputed

    @classmethod
    def at(cls, site: Site) -> Self | None:
        workload, _, routing, rank = site
        if routing is None or workload.model.moe is None:
            return None
        ways, threshold = workload.expert_tensor, workload.recompute.token_threshold or -1
        received = routing.received(rank) * ways
        few_tokens = ["experts", "moe_act"] * (received <= threshold)
        # Repeating the whole block repeats its collectives, so the group must decide as one.
        few_tokens += ["moe"] * (routing.most_received * ways <= threshold)
        load = ExpertLoad(routing.sent, received, routing.shares, routing.copies_held[rank])
        return cls(workload.model.moe, load, frozenset(few_tokens))

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        moe = workload.model.moe
        return {"the shared experts' width": moe.shared_ffn_hidden} if moe and moe.shared_ffn_hidden else {}

    @classmethod
    def check(cls, workload: Workload) -> None:
        _check_recompute(workload)
        _check_experts(workload)
        _check_variants(workload)

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        model, parallel, experts, fusion = (
            workload.model,
            workload.parallel,
            workload.experts,
            workload.fusion,
        )

        def idle(condition: object, needs: str, *keys: str) -> Iterator[str]:
            return idle_without(condition, needs, workload, *keys)

        yield from idle(moe := model.moe, "an MoE model", "fusion.permute", "fusion.router")
        exchanges = experts.is_flex or (experts.dispatcher == "alltoall" and parallel.expert > 1)
        yield from idle(exchanges, "all-to-alls between experts", "precision.fp8_dispatch")
        if workload.overlap.delay_wgrad and not exchanges:
            yield "overlap.delay_wgrad has no transfer to hide: it needs all-to-alls between experts"
        if moe is None:
            return
        needs = "a dispatcher other than hybridep, which permutes with kernels of its own"
        yield from idle(experts.dispatcher != "hybridep", needs, "fusion.permute")
        sparse = [layer for layer, has_experts in enumerate(model.moe_layers()) if has_experts]
        casts = not all(map(workload.stays_unquantised, sparse))
        yield from idle(casts, "an MoE layer that is not kept in bf16", "precision.fp8_dispatch")
        if not sparse:
            yield "model.moe has no effect, nor has any setting of experts: model.moe.layers names no layer"
        limits_traffic = experts.is_flex and (moe.group_top_k or moe.groups) < moe.groups
        needs = (
            "model.moe.group_top_k below it, and deepep or hybridep; the others send a token to each expert"
        )
        yield from idle(limits_traffic, needs, "model.moe.groups")
        needs = "an unfused router, or to be below model.moe.groups with deepep or hybridep"
        yield from idle(limits_traffic or not fusion.router, needs, "model.moe.group_top_k")
        several = moe.experts > parallel.expert or experts.replicas or (model.bias and not fusion.activation)
        yield from idle(several, "several experts on a GPU", "experts.grouped_gemm")
        yield from idle(workload.precision.dtype != "fp32", "16-bit activations", "precision.router")
        needs = "parallel.expert above 1, or a capacity factor"
        yield from idle(
            parallel.expert > 1 or experts.capacity_factor, needs, "routing.skew", "routing.counts"
        )

    def not_recomputed(self) -> frozenset[str]:
        return self.below_threshold

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        mlp = Mlp(self.moe.shared_ffn_hidden or 0, "shared ")
        overlapped = tape.workload.overlap.shared_experts
        shared, halves = [x], [mlp.expand, mlp.contract] if overlapped else []

        def beside() -> None:
            if halves:
                shared.append(halves.pop(0)(tape, shared[-1]))

        def experts(rows: Tensor) -> Tensor:
            return tape.module("experts", lambda: self._routed_experts(tape, rows))

        def gate(rows: Tensor) -> Tensor:
            if not self.moe.shared_gate:
                return rows
            tape.parameter(weight := Parameter("shared gate", (1, model.hidden), "none"))
            logits = local_linear(tape, "shared gate logit", x, weight, tape.workload.local_tokens)
            return gated(tape, "shared gate", rows, logits)

        def shared_experts() -> Tensor:
            return tape.module("shared_experts", lambda: gate(mlp.forward(tape, x)))

        def down() -> Tensor:
            return (
                replicated_linear(tape, "latent down", x, model.hidden, latent, model.bias) if latent else x
            )

        model, latent = tape.workload.model, self.moe.latent
        if mlp.width and not overlapped:
            shared.append(tape.part(shared_experts, "moe_router"))
        scores = tape.part(lambda: _route(tape, x, self.moe), "moe_router")
        sent = tape.part(down, "moe_preprocess")
        out = Dispatch(tape, self.moe, self.load, experts, beside)(sent)

        def weigh_backward(gradient: Tensor) -> None:
            tape.run(None, [], score_gradient := scores.gradient())
            tape.give(scores, score_gradient)
            tape.give(out, gradient)

        tape.hold(scores)
        tape.on_backward(out, weigh_backward)
        up = replicated_linear(tape, "latent up", out, latent, model.hidden, model.bias) if latent else out
        if mlp.width and overlapped:
            shared.append(gate(shared[-1]))
        return add(tape, "shared add", up, shared[-1]) if mlp.width else up

    def _routed_experts(self, tape: Tape, x: Tensor) -> Tensor:
        workload, model, load = tape.workload, tape.workload.model, self.load
        width = model.expert_ffn_size // workload.expert_tensor
        owned, size = self.moe.experts // workload.parallel.expert, self.moe.latent or model.hidden

        def linear(name: str, rows: Tensor, shape: tuple[int, int], sums_bias: bool) -> Tensor:
            weight = Parameter(
                name, shape, "expert", owned, is_gemm_weight=True, quantised=bool(tape.quantised)
            )
            is_row = name == "expert fc2"
            tape.parameter(weight._replace(split_axis=int(is_row)))
            tape.count(self.moe.top_k * shape[0] * shape[1] * workload.expert_tensor)
            if model.bias:  # the GPUs that split an expert have one bias of fc2 between them
                outputs = shape[0] // (workload.expert_tensor if is_row else 1)
                tape.parameter(Parameter(f"{name} bias", (1, outputs), "expert", owned))
            held = weight._replace(copies=owned + load.copies)
            return local_linear(tape, name, rows, held, load.received, sums_bias)

        shape = (width * (1 + model.gated), size)
        wide = tape.part(lambda: linear("expert fc1", x, shape, model.bias), "expert_fc1")
        bias = model.bias and not workload.experts.grouped_gemm  # a grouped GEMM has added it
        again = "moe_act" in tape.recomputes
        active = tape.part(lambda: activation(tape, "expert activation", wide, bias, again), "moe_act")
        out = linear("expert fc2", active, (size, width), False)
        return _add_weighted_bias(tape, out, owned + load.copies) if model.bias else out


def _add_weighted_bias(tape: Tape, x: Tensor, experts: int) -> Tensor:
    """Rows are scaled by their routing weights before fc2, so its bias must be too.

    `_apply_bias` in Megatron-LM's moe/experts.py multiplies and adds expert by expert, and then concatenates.
    Backward, the gradients of the bias and of the routing weights each take a product and a sum.
    """

    def backward(gradient: Tensor) -> None:
        dx = x.gradient()
        tape.map("expert bias backward", [gradient], dx, passes=4, calls=4 * experts + 1, strided=True)
        tape.give(x, dx)

    y = x.like("expert bias output")
    tape.map("expert bias", [x], y, passes=3, calls=2 * experts + 1, strided=True)
    return tape.on_backward(y, backward)


def _route(tape: Tape, x: Tensor, moe: MixtureOfExperts) -> Tensor:
    workload = tape.workload
    weight = Parameter(
        "router", (moe.experts, workload.model.hidden), "none", is_gemm_weight=True, role="router"
    )
    tape.parameter(weight)
    if workload.model.bias:
        tape.parameter(Parameter("router bias", (1, moe.experts), "none"))
    logits = local_linear(tape, "router", x, weight, workload.local_tokens, workload.model.bias)
    calls = _ROUTER_CALLS + _GROUP_LIMIT_CALLS * bool(moe.group_top_k) + _AUX_LOSS_CALLS * moe.aux_loss
    calls = 1 + _FUSED_LOSS_CALLS * moe.aux_loss if workload.fusion.router else calls
    calls += _CAPACITY_CALLS * (bool(workload.experts.capacity_factor) + workload.experts.pad_routing)
    calls += _RANDOM_CALLS * workload.experts.force_balance
    width = 4 if workload.precision.router else tape.width
    scores = Tensor("routing scores", logits.bytes // tape.width * width)
    saved = Tensor("routing intermediates", scores.bytes * (1 if workload.fusion.router else _ROUTER_SAVES))
    tape.map("routing", [logits], scores, saved, passes=calls / 2, calls=calls, wrapped=True)
    if moe.aux_loss and workload.parallel.tensor * workload.parallel.context > 1:
        tape.communicate(on_group("expert counts", "all_reduce", "tp_cp", 4 * moe.experts), scores)

    def backward(gradient: Tensor) -> None:
        dx = logits.gradient()
        tape.map("routing backward", [gradient, saved], dx, calls=(calls + 1) // 2, wrapped=True)
        if width > tape.width:  # its gradients' GEMMs are in fp32, so x is cast, and its gradient back
            tape.map("router casts", [x], passes=8, calls=4)
        tape.give(logits, dx)

    return tape.on_backward(scores, backward)


def _check_recompute(workload: Workload) -> None:
    moe, listed = workload.model.moe, set(workload.recompute.modules)
    routed = sorted(listed & {"moe", "moe_act", "experts"})
    for module in routed:
        require(moe, "recompute.modules", f"{module} needs an MoE model; remove it")
    require(
        "shared_experts" not in listed
        or (moe and moe.shared_ffn_hidden and not workload.overlap.shared_experts),
        "recompute.modules",
        "shared_experts needs shared experts, without overlap.shared_experts; remove it",
    )
    only_with(routed, "moe, experts or moe_act in recompute.modules", workload, "recompute.token_threshold")


def _check_experts(workload: Workload) -> None:
    model, parallel, experts, routing = workload.model, workload.parallel, workload.experts, workload.routing
    if (moe := model.moe) is None:
        keys = [f"{name}.{key}" for name in ("experts", "routing") for key, _ in getattr(workload, name)]
        keys += ["parallel.expert", "parallel.expert_tensor", "precision.fp8_dispatch", "precision.router"]
        only_with(False, "an MoE model (model.moe)", workload, *keys)
        return
    require_divides("model.moe.groups", moe.groups, "model.moe.experts", moe.experts)
    groups = moe.group_top_k or moe.groups
    require(groups <= moe.groups, "model.moe.group_top_k", f"exceeds model.moe.groups; try {moe.groups}")
    reachable = moe.experts // moe.groups * groups
    within = f" in model.moe.group_top_k ({groups}) of the groups" * (groups < moe.groups)
    require(
        moe.top_k <= reachable,
        "model.moe.top_k",
        f"a token cannot choose {moe.top_k} of {reachable} experts{within}; try {min(8, reachable)}",
    )
    require_divides("parallel.expert", parallel.expert, "model.moe.experts", moe.experts)
    require_divides(
        "parallel.expert_tensor", workload.expert_tensor, "an expert's width", model.expert_ffn_size
    )
    require(
        not model.bias or workload.expert_tensor == 1 or not workload.behaviours.transformer_engine,
        "model.bias",
        "experts that are split have no biases; set it to false, or parallel.expert_tensor to 1",
    )
    require(
        parallel.tensor == 1 or parallel.sequence,
        "parallel.sequence",
        "MoE with tensor parallelism needs it; set it to true",
    )
    require(
        not experts.is_flex or parallel.expert * workload.expert_tensor > 1,
        "experts.dispatcher",
        f"{experts.dispatcher} needs experts on more than one GPU; try alltoall",
    )
    for name in ("deepep", "hybridep"):
        only_with(experts.dispatcher == name, f"experts.dispatcher {name}", workload, f"experts.{name}_sms")
    needs = "FP8 or FP4, and a dispatcher other than allgather"
    can_round = workload.precision.quantised and experts.dispatcher != "allgather"
    only_with(can_round, needs, workload, "experts.pad_routing")
    needs = "experts.capacity_factor, and a dispatcher other than deepep"
    can_pad = experts.capacity_factor and experts.dispatcher != "deepep"
    only_with(can_pad, needs, workload, "experts.pad_to_capacity")
    only_with(
        parallel.expert > 1, "parallel.expert above 1", workload, "routing.imbalance", "experts.replicas"
    )
    only_with(not experts.pad_to_capacity, "no experts.pad_to_capacity", workload, "experts.replicas")
    only_with(routing.counts is None, "no routing.counts", workload, "routing.imbalance", "routing.skew")
    only_with(not routing.skew, "no routing.skew", workload, "routing.imbalance")
    ceiling = parallel.expert * min(1, moe.experts // parallel.expert / moe.top_k)
    require(
        routing.imbalance <= ceiling,
        "routing.imbalance",
        f"a rank that every token chooses gets only {ceiling:g} times the mean; use that or less",
    )
    if routing.counts is not None:
        _check_counts(routing.counts, moe, sum(model.moe_layers()))


def _check_variants(workload: Workload) -> None:
    model = workload.model
    if (moe := model.moe) is None:
        key = "model.pattern" if "E" in (model.pattern or "") else "model.mtp_pattern"
        require(not model.has("E"), key, "E needs model.moe; give model.moe.experts, or write - for an MLP")
        return
    only_with(model.pattern is None, "no model.pattern, whose E says where", workload, "model.moe.layers")
    only_with(model.pattern is None or model.has("E"), "E in model.pattern", workload, "model.moe")
    only_with(moe.shared_ffn_hidden, "model.moe.shared_ffn_hidden", workload, "model.moe.shared_gate")
    only_with(not moe.latent, "no model.moe.latent", workload, "overlap.shared_experts")


def _check_counts(counts: Sequence[Sequence[float]], moe: MixtureOfExperts, layers: int) -> None:
    require(
        len(counts) in (1, layers),
        "routing.counts",
        f"has {len(counts)} rows; give 1, or one for each of the {layers} MoE layers",
    )
    for number, row in enumerate(counts, 1):
        require(
            len(row) == moe.experts and sum(row) > 0,
            "routing.counts",
            f"row {number} has {len(row)} counts that sum to {sum(row):g}; give {moe.experts}, not all 0",
        )
        require(
            max(row) * moe.top_k <= sum(row) * (1 + 1e-9),
            "routing.counts",
            f"row {number} gives an expert more than every token could, which with top-{moe.top_k} is "
            f"1/{moe.top_k} of the row's sum; lower its largest count",
        )
