"""Megatron's ways of taking tokens to their experts and bringing the results back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from clustersim.model.groups import Group, on_group
from clustersim.model.pointwise import Cost, transform
from clustersim.model.tape import Tape, Tensor
from clustersim.ops.collectives import Collective, Fanout, Issuer
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Sync
from clustersim.spec.constants import constant
from clustersim.spec.model import MixtureOfExperts

_COUNT_CALLS, _INDEX_CALLS = constant(
    "layers",
    (10, 3),
    "counting each expert's tokens takes {} kernels and copies, and indexing a fused permutation {}",
    "Megatron-LM 0.19, Transformer Engine 2.11",
    lambda w: w.model.moe,
)
_NODE_CALLS = constant(
    "layers",
    2,
    "in a combined pass, switching streams around a token exchange costs the host {} library calls",
    when=lambda w: w.overlap.experts,
)
# Unfused, a permutation also sorts its index and zeroes its output.
_FUSED_PERMUTE, _UNFUSED_PERMUTE = Cost(1, 2, wrapped=True), Cost(2, 6, strided=True)  # listed by Tape.map


class ExpertLoad(NamedTuple):
    """What one rank sends and gets in one MoE layer."""

    sent: int
    received: int  # from its whole expert-tensor group
    shares: tuple[float, ...] | None
    copies: int  # replicas of other ranks' experts that it runs


@dataclass(frozen=True)
class Dispatch:
    tape: Tape
    moe: MixtureOfExperts
    load: ExpertLoad
    experts: Callable[[Tensor], Tensor]
    beside: Callable[[], None]  # what runs during the dispatch, and again during the combine

    def __call__(self, x: Tensor) -> Tensor:
        experts = self.tape.workload.experts
        if experts.is_flex:
            return self._flex(x)
        return self._all_to_all(x) if experts.dispatcher == "alltoall" else self._all_gather(x)

    def _all_to_all(self, x: Tensor) -> Tensor:
        tape, load, workload = self.tape, self.load, self.tape.workload
        ranks, ways, is_padded = (
            workload.parallel.expert,
            workload.expert_tensor,
            workload.experts.pad_to_capacity,
        )

        def preprocess() -> Tensor:
            if not is_padded:
                self._on_routing_map("token counting", _COUNT_CALLS)
            if not is_padded and ranks * ways > 1:
                counts = 8 * self.moe.experts * ranks * ways
                tape.communicate(on_group("token counts", "all_gather", "expert_tp_ep", counts), x)
            return self._permute("permute", x, load.sent, indexed=True)

        permuted = tape.part(preprocess, "moe_preprocess")
        self._wait_for_counts()
        exchange = on_group("dispatch", "all_to_all", "ep", permuted.bytes, shares=load.shares)
        arrived = self._exchange(exchange, permuted, load.received // ways, ranks)
        if ranks > 1:
            self._send_weights(exchange._replace(name="routing weights", bytes=4 * load.sent), arrived)
        rows = self._gather("expert_tp", ways, arrived)

        def sort(name: str, tensor: Tensor) -> Tensor:
            if self.moe.experts == ranks:
                return tensor
            if is_padded:  # equal chunks are only transposed
                return transform(tape, name, tensor, self._bytes(load.received), Cost(strided=True))
            return self._permute(name, tensor, load.received)

        out = self._padded_experts(sort("sort by expert", rows))
        reduced = self._scatter("expert_tp", ways, sort("unsort", out))
        back = self._exchange(exchange._replace(name="combine", combine=True), reduced, load.sent, ranks)
        tape.hold(permuted, arrived, out)
        return self._permute("unpermute", back, workload.local_tokens)

    def _all_gather(self, x: Tensor) -> Tensor:
        tape, workload = self.tape, self.tape.workload
        ranks = workload.parallel.expert * workload.expert_tensor
        everyone = workload.local_tokens * ranks
        if ranks > 1:
            routes = on_group("routing map", "all_gather", "expert_tp_ep", 3 * everyone * self.moe.experts)
            tape.communicate(routes, x)
        gathered = self._gather("expert_tp_ep", ranks, x, into_buffer=True)
        self._wait_for_counts()
        out = self._padded_experts(self._permute("permute", gathered, self.load.received, indexed=True))
        return self._scatter("expert_tp_ep", ranks, self._permute("unpermute", out, everyone))

    def _flex(self, x: Tensor) -> Tensor:
        """DeepEP and HybridEP send a token once to each destination, which then copies it to its experts."""
        tape, load, workload, moe = self.tape, self.load, self.tape.workload, self.moe
        ways, ranks = workload.expert_tensor, workload.parallel.expert * workload.expert_tensor
        is_hybrid = workload.experts.dispatcher == "hybridep"
        exchange = on_group(
            "dispatch",
            "all_to_all",
            "expert_tp_ep",
            x.bytes * min(1, load.sent / (workload.local_tokens * moe.top_k)),
            sms=workload.experts.sms,
            shares=load.shares and tuple(share / ways for share in load.shares for _ in range(ways)),
            fanout=Fanout(moe.top_k, moe.groups, moe.group_top_k or moe.groups, ways, is_hybrid),
        )
        everyone = workload.local_tokens * ranks
        distinct = round(everyone * (1 - max(0, 1 - load.received / everyone / moe.top_k) ** moe.top_k))
        if is_hybrid:  # every rank scans the routing of all
            tape.communicate(on_group("routing map", "all_gather", "expert_tp_ep", everyone * moe.experts), x)
            tape.run(Elementwise("routing scan", 2 * everyone * moe.experts, _INDEX_CALLS))
        else:
            self._on_routing_map("dispatch layout", _INDEX_CALLS)
            tape.communicate(on_group("token counts", "all_gather", "expert_tp_ep", 4 * ranks), x)
        self._wait_for_counts()
        arrived = self._exchange(exchange, x, distinct, ranks, into_buffer=is_hybrid)
        if is_hybrid:  # its own permutation also pads
            out = self.experts(transform(tape, "permute", arrived, self._bytes(load.received)))
            summed = transform(tape, "unpermute", out, arrived.bytes)
            summed.lent = True
        else:
            self._on_routing_map("expert map", _COUNT_CALLS)
            out = self._padded_experts(self._permute("permute", arrived, load.received, indexed=True))
            summed = self._permute("unpermute", out, distinct)
        tape.hold(arrived, out)
        return self._exchange(
            exchange._replace(name="combine", combine=True), summed, workload.local_tokens, ranks
        )

    def _wait_for_counts(self) -> None:
        """The host needs them to size the buffers."""
        if self.tape.workload.waits_for_counts:
            self.tape.run(Sync())

    def _on_routing_map(self, name: str, calls: int, issuer: Issuer = "kernel") -> None:
        size = calls * self.tape.workload.local_tokens * self.moe.experts
        self.tape.run(Elementwise(name, size, calls, issued_by=issuer))

    def _send_weights(self, exchange: Collective, rows: Tensor) -> None:
        def backward(gradient: Tensor) -> None:
            self.tape.communicate(exchange._replace(name=f"{exchange.name} gradient", combine=True), gradient)
            self.tape.give(rows, gradient)

        self.tape.communicate(exchange, rows)
        self.tape.on_backward(rows, backward)

    def _padded_experts(self, rows: Tensor) -> Tensor:
        """Quantised GEMMs take each expert's rows in multiples, which costs a copy before and one after."""
        tape, experts = self.tape, self.tape.workload.experts
        if not tape.quantised or experts.pad_to_capacity or experts.pad_routing:
            return self.experts(rows)
        out = self.experts(transform(tape, "expert padding", rows, rows.bytes, _FUSED_PERMUTE))
        return transform(tape, "expert unpadding", out, out.bytes, _FUSED_PERMUTE)

    def _bytes(self, rows: int) -> int:
        return rows * (self.moe.latent or self.tape.workload.model.hidden) * self.tape.width

    def _permute(self, name: str, x: Tensor, rows: int, indexed: bool = False) -> Tensor:
        """With `indexed` it first works out where each row goes."""
        is_fused = self.tape.workload.fusion.permute
        for _ in range(_INDEX_CALLS * (is_fused and indexed)):  # each is Triton's
            self._on_routing_map("permutation index", 1, "wrapper")
        cost = _FUSED_PERMUTE if is_fused else _UNFUSED_PERMUTE
        return transform(self.tape, name, x, self._bytes(rows), cost)

    def _exchange(
        self, forward: Collective, x: Tensor, rows: int, ranks: int, into_buffer: bool = False
    ) -> Tensor:
        """An all-to-all. Its start and its wait are separate autograd nodes, so that what overlaps it in
        the forward pass also overlaps it in the backward pass."""
        tape = self.tape
        if ranks == 1:
            self.beside()
            return x
        forward = forward._replace(exchanges_tokens=True)
        back = forward._replace(name=f"{forward.name} gradient", combine=not forward.combine)
        if tape.quantised and tape.workload.precision.fp8_dispatch:
            # Only what feeds an expert GEMM can be quantised; sums are combined in 16 bits.
            narrow = forward.bytes / tape.width * tape.quantised.sent_bytes_per_element
            forward, back = (
                each if each.combine else each._replace(bytes=narrow) for each in (forward, back)
            )
        y = Tensor(f"{forward.name} output", self._bytes(rows), lent=into_buffer)
        dx, in_flight = x.gradient(), x.like("in flight")

        def switch_streams() -> None:
            if tape.workload.overlap.experts:
                for _ in range(_NODE_CALLS):
                    tape.run(Elementwise("stream switch", 0, issued_by="library"))

        def finish_return(gradient: Tensor) -> None:
            tape.wait(back, gradient, dx)
            tape.give(x, dx)

        def start_return(gradient: Tensor) -> None:
            switch_streams()
            tape.start(back, gradient, dx)
            tape.give(in_flight, gradient)

        switch_streams()
        tape.start(forward, x, y)
        tape.on_backward(in_flight, finish_return)
        self.beside()
        tape.wait(forward, x, y)
        return tape.on_backward(y, start_return)

    def _gather(self, group: Group, ranks: int, x: Tensor, into_buffer: bool = False) -> Tensor:
        if ranks == 1:
            return x
        tape, gather = self.tape, on_group("expert input", "all_gather", group, x.bytes * ranks)

        def backward(gradient: Tensor) -> None:
            scatter = gather._replace(name="expert input gradient", kind="reduce_scatter")
            tape.communicate(scatter, gradient, dx := x.gradient())
            tape.give(x, dx)

        tape.communicate(gather, x, y := Tensor("gathered tokens", x.bytes * ranks, lent=into_buffer))
        if into_buffer:
            tape.gather_buffer = max(tape.gather_buffer, y.bytes)
        return tape.on_backward(y, backward)

    def _scatter(self, group: Group, ranks: int, x: Tensor) -> Tensor:
        if ranks == 1:
            return x
        tape = self.tape
        widening = 4 / tape.width if tape.workload.precision.router else 1  # summed in the router's type
        scatter = on_group("expert output", "reduce_scatter", group, x.bytes * widening)

        def backward(gradient: Tensor) -> None:
            gather = scatter._replace(name="expert output gradient", kind="all_gather")
            tape.communicate(gather, gradient, dx := x.gradient())
            tape.give(x, dx)

        tape.communicate(scatter, x, y := Tensor("reduced expert output", x.bytes // ranks))
        return tape.on_backward(y, backward)
