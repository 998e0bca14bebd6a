"""Megatron's three ways of taking tokens to their experts and bringing the results back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from clustersim.model.groups import Group, on_group
from clustersim.model.pointwise import transform
from clustersim.model.tape import Tape, Tensor
from clustersim.ops.collectives import Collective, Fanout
from clustersim.ops.steps import Sync
from clustersim.spec.model import MixtureOfExperts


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
        dispatchers = {"alltoall": self._all_to_all, "allgather": self._all_gather, "deepep": self._deepep}
        return dispatchers[self.tape.workload.experts.dispatcher](x)

    def _all_to_all(self, x: Tensor) -> Tensor:
        tape, load, workload = self.tape, self.load, self.tape.workload
        ranks, ways = workload.parallel.expert, workload.expert_tensor
        permuted = self._permute("permute", x, load.sent)
        if not workload.experts.pad_to_capacity:
            if ranks * ways > 1:
                counts = 8 * self.moe.experts * ranks * ways
                tape.communicate(on_group("token counts", "all_gather", "expert_tp_ep", counts), x)
            tape.run(Sync())  # the host needs the counts to size the buffers
        # Each row's routing weight travels with it.
        size = permuted.bytes + 4 * load.sent
        exchange = on_group("dispatch", "all_to_all", "ep", size, shares=load.shares, exchanges_tokens=True)
        arrived = self._exchange(exchange, permuted, load.received // ways, ranks)
        rows = self._gather("expert_tp", ways, arrived)
        several = self.moe.experts > ranks
        out = self.experts(self._permute("sort by expert", rows, load.received) if several else rows)
        unsorted = self._permute("unsort", out, load.received) if several else out
        reduced = self._scatter("expert_tp", ways, unsorted)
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
        tape.run(Sync())
        out = self.experts(self._permute("permute", gathered, self.load.received))
        return self._scatter("expert_tp_ep", ranks, self._permute("unpermute", out, everyone))

    def _deepep(self, x: Tensor) -> Tensor:
        tape, load, workload, moe = self.tape, self.load, self.tape.workload, self.moe
        ways, ranks = workload.expert_tensor, workload.parallel.expert * workload.expert_tensor
        exchange = on_group(
            "dispatch",
            "all_to_all",
            "expert_tp_ep",
            x.bytes * min(1, load.sent / (workload.local_tokens * moe.top_k)),
            sms=workload.experts.deepep_sms,
            shares=load.shares and tuple(share / ways for share in load.shares for _ in range(ways)),
            fanout=Fanout(moe.top_k, moe.groups, moe.group_top_k or moe.groups, ways),
            exchanges_tokens=True,
        )
        everyone = workload.local_tokens * ranks
        distinct = round(everyone * (1 - max(0, 1 - load.received / everyone / moe.top_k) ** moe.top_k))
        tape.communicate(on_group("token counts", "all_gather", "expert_tp_ep", 4 * ranks), x)
        tape.run(Sync())
        arrived = self._exchange(exchange, x, distinct, ranks)
        out = self.experts(self._permute("permute", arrived, load.received))
        summed = self._permute("unpermute", out, distinct)
        tape.hold(arrived, out)
        return self._exchange(
            exchange._replace(name="combine", combine=True), summed, workload.local_tokens, ranks
        )

    def _bytes(self, rows: int) -> int:
        return rows * (self.moe.latent or self.tape.workload.model.hidden) * self.tape.width

    def _permute(self, name: str, x: Tensor, rows: int) -> Tensor:
        """Unfused, a permutation also builds its index and zeroes its output."""
        passes, calls = (1, 2) if self.tape.workload.fusion.permute else (2, 6)
        return transform(self.tape, name, x, self._bytes(rows), passes, calls)

    def _exchange(self, forward: Collective, x: Tensor, rows: int, ranks: int) -> Tensor:
        """An all-to-all. Its start and its wait are separate autograd nodes, so that what overlaps it in
        the forward pass also overlaps it in the backward pass."""
        tape = self.tape
        if ranks == 1:
            self.beside()
            return x
        back = forward._replace(name=f"{forward.name} gradient", combine=not forward.combine)
        if tape.quantised and tape.workload.precision.fp8_dispatch:
            # Only what feeds an expert GEMM can be quantised; sums are combined in 16 bits.
            narrow = forward.bytes / tape.width * tape.quantised.sent_bytes_per_element
            forward, back = (
                each if each.combine else each._replace(bytes=narrow) for each in (forward, back)
            )
        y = Tensor(f"{forward.name} output", self._bytes(rows))
        dx, in_flight = x.gradient(), x.like("in flight")

        def finish_return(gradient: Tensor) -> None:
            tape.wait(back, gradient, dx)
            tape.give(x, dx)

        def start_return(gradient: Tensor) -> None:
            tape.start(back, gradient, dx)
            tape.give(in_flight, gradient)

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
