"""Megatron's gradient buckets for one chunk, and the steps that reduce and gather them."""

from collections import defaultdict

from clustersim.model.tape import Parameter
from clustersim.ops.steps import Steps
from clustersim.plan.chunk import Chunk
from clustersim.plan.sharding import Bucket, Sharding, starts, wait_for

_LEAST_BUCKET = 40_000_000
_BUCKET_PER_REPLICA = 1_000_000


class Buckets:
    def __init__(self, chunk: Chunk, sharding: Sharding, rank_elements: int) -> None:
        self._sharding, data = sharding, sharding.data
        size: float = data.bucket_size or max(_LEAST_BUCKET, _BUCKET_PER_REPLICA * sharding.replicas[False])
        if data.buckets:
            size = rank_elements / data.buckets
        # Only the first stage's reduction is on the critical path, so Megatron cuts up no other.
        if not data.overlap_grad_reduce or chunk.stage > 0:
            size = float("inf")

        # In the order that the backward pass fills them, each with the piece that completes it.
        self.filled: list[tuple[int, Bucket]] = []
        for expert in (False, True):
            held: list[Parameter] = []
            elements = 0
            mine = [
                (place, parameter)
                for place, piece in enumerate(chunk.pieces)
                for parameter in piece.parameters
                if sharding.is_expert(parameter) == expert
            ]
            while mine:
                place, parameter = mine.pop()
                held.append(parameter)
                elements += parameter.elements
                if elements >= size or not mine:
                    self.filled.append((place, Bucket(tuple(held), expert)))
                    held, elements = [], 0
        self.filled.sort(key=lambda entry: -entry[0])

    def start_reductions(self) -> Steps:
        return tuple(step for _, bucket in self.filled for step in self._sharding.start_reduction(bucket))

    def reductions_after_pieces(self) -> dict[int, Steps]:
        after: dict[int, Steps] = defaultdict(tuple)
        for place, bucket in self.filled:
            after[place] += self._sharding.start_reduction(bucket)
        return after

    def finish_reductions(self) -> Steps:
        return wait_for(each for _, bucket in self.filled for each in self._sharding.reduction(bucket))

    def start_gathers(self) -> Steps:
        return starts(each for _, bucket in reversed(self.filled) for each in self._sharding.gather(bucket))

    def finish_gathers(self) -> Steps:
        return wait_for(each for _, bucket in reversed(self.filled) for each in self._sharding.gather(bucket))

    def gathers_before_pieces(self, started: bool) -> dict[int, Steps]:
        """Wait for each bucket where it is first needed. Unless all were `started`, that starts the next."""
        before: dict[int, Steps] = defaultdict(tuple)
        for expert in (False, True):
            needed = [
                (place, self._sharding.gather(b)) for place, b in reversed(self.filled) if b.expert == expert
            ]
            for number, (place, gather) in enumerate(needed):
                if not started and number == 0:
                    before[place] += starts(gather)
                before[place] += wait_for(gather)
                if not started and number + 1 < len(needed):
                    before[place] += starts(needed[number + 1][1])
        return before
