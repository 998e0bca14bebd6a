"""The feed-forward sublayer, after its norm: a dense MLP, or a mixture of experts."""

from clustersim.model.dispatch import Dispatch, ExpertLoad
from clustersim.model.linear import column_linear, local_linear, replicated_linear, row_linear
from clustersim.model.pointwise import activation, add
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.collectives import Collective
from clustersim.spec.model import MixtureOfExperts

# Small kernels of an unfused router: scores, top-k, scatters and masks; then those of each option.
_ROUTER_CALLS = 10
_GROUP_LIMIT_CALLS = 8
_CAPACITY_CALLS = 6
_AUX_LOSS_CALLS = 12
_FUSED_ROUTER_CALLS = 3


def mlp(tape: Tape, x: Tensor, width: int, prefix: str = "") -> Tensor:
    return _contract(tape, _expand(tape, x, width, prefix), width, prefix)


def _expand(tape: Tape, x: Tensor, width: int, prefix: str) -> Tensor:
    model = tape.workload.model
    wide = column_linear(tape, f"{prefix}fc1", x, model.hidden, width * (1 + model.gated), model.bias)
    return activation(tape, f"{prefix}activation", wide)


def _contract(tape: Tape, x: Tensor, width: int, prefix: str) -> Tensor:
    model = tape.workload.model
    return row_linear(tape, f"{prefix}fc2", x, width, model.hidden, model.bias)


def mixture(
    tape: Tape, x: Tensor, moe: MixtureOfExperts, load: ExpertLoad, recomputed: frozenset[str]
) -> Tensor:
    width, overlapped = moe.shared_ffn_hidden or 0, tape.workload.overlap.shared_experts
    shared = [x]
    halves = [_expand, _contract] if overlapped else []

    def beside() -> None:
        if halves:
            shared.append(halves.pop(0)(tape, shared[-1], width, "shared "))

    def experts(rows: Tensor) -> Tensor:
        def run() -> Tensor:
            return _experts(tape, rows, moe, load, "moe_act" in recomputed)

        return tape.recomputed(run) if "experts" in recomputed else run()

    def shared_experts() -> Tensor:
        return mlp(tape, x, width, "shared ")

    scores = _route(tape, x, moe)
    out = Dispatch(tape, moe, load, experts, beside)(x)

    def weigh_backward(gradient: Tensor) -> None:
        tape.run(None, [], score_gradient := scores.gradient())
        tape.give(scores, score_gradient)
        tape.give(out, gradient)

    tape.hold(scores)
    tape.on_backward(out, weigh_backward)
    if width and not overlapped:
        shared.append(tape.recomputed(shared_experts) if "shared_experts" in recomputed else shared_experts())
    return add(tape, "shared add", out, shared[-1]) if width else out


def _route(tape: Tape, x: Tensor, moe: MixtureOfExperts) -> Tensor:
    workload = tape.workload
    logits = replicated_linear(tape, "router", x, workload.model.hidden, moe.experts, fp8=False)
    calls = _ROUTER_CALLS + _GROUP_LIMIT_CALLS * bool(moe.group_top_k) + _AUX_LOSS_CALLS * moe.aux_loss
    calls = _FUSED_ROUTER_CALLS if workload.fusion.router else calls
    calls += _CAPACITY_CALLS * bool(workload.experts.capacity_factor)
    width = 4 if workload.precision.router else tape.width
    scores = Tensor("routing scores", logits.bytes // tape.width * width)
    saved = Tensor("routing intermediates", scores.bytes * (1 if workload.fusion.router else 3))
    tape.map("routing", [logits], scores, saved, passes=calls / 2, calls=calls)
    if moe.aux_loss and workload.parallel.tensor * workload.parallel.context > 1:
        tape.communicate(Collective("expert counts", "all_reduce", "tp_cp", 4 * moe.experts), scores)

    def backward(gradient: Tensor) -> None:
        tape.map("routing backward", [gradient, saved], dx := logits.gradient(), calls=(calls + 1) // 2)
        tape.give(logits, dx)

    return tape.on_backward(scores, backward)


def _experts(
    tape: Tape, x: Tensor, moe: MixtureOfExperts, load: ExpertLoad, recompute_activation: bool
) -> Tensor:
    workload, model = tape.workload, tape.workload.model
    width = model.expert_ffn_size // workload.expert_tensor
    owned = moe.experts // workload.parallel.expert

    def linear(name: str, rows: Tensor, shape: tuple[int, int]) -> Tensor:
        tape.parameter(weight := Parameter(name, shape, "expert", owned, is_gemm_weight=True, fp8=tape.fp8))
        return local_linear(tape, name, rows, weight._replace(copies=owned + load.copies), load.received)

    wide = linear("expert fc1", x, (width * (1 + model.gated), model.hidden))
    active = activation(tape, "expert activation", wide, recompute_activation)
    return linear("expert fc2", active, (model.hidden, width))
