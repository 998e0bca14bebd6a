"""The geometry of a torus: chips are numbered along its first dimension first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clustersim.spec.fabric import ScaleUp


@dataclass(frozen=True)
class Torus:
    sides: tuple[int, ...]
    wraps: bool

    @classmethod
    def of(cls, scale_up: ScaleUp, chips: int) -> "Torus":
        sides = scale_up.shape or min(
            _factorisations(chips, scale_up.dimensions),
            key=lambda sides: (any(side % scale_up.wrap_multiple for side in sides), sum(sides), sides),
        )
        return cls(sides, not any(side % scale_up.wrap_multiple for side in sides))

    def axes(self) -> Iterator[tuple[int, int, bool]]:
        """Each dimension's length, the step in chip number along it, and whether it is a ring."""
        for dimension, side in enumerate(self.sides):
            yield side, math.prod(self.sides[:dimension]), self.wraps and side > 2

    def neighbours(self) -> Iterator[tuple[int, int]]:
        for side, stride, ring in self.axes():
            for chip in range(math.prod(self.sides)):
                if chip // stride % side < side - 1:
                    yield chip, chip + stride
                elif ring:
                    yield chip, chip - (side - 1) * stride

    def grid_of(self, groups: NDArray[np.int64]) -> tuple[int, ...]:
        """The sides of the sub-grid that every group fills in order, or nothing if they do not."""
        sides, inner = [], 1
        positions = np.arange(groups.shape[1])
        for side, stride, _ in self.axes():
            coordinates = groups // stride % side
            count = len(np.unique(coordinates[0]))
            if (
                inner * count > len(positions)
                or (coordinates != coordinates[:, positions // inner % count * inner]).any()
            ):
                return ()
            sides.append(count)
            inner *= count
        return tuple(side for side in sides if side > 1) if inner == len(positions) else ()


def _factorisations(number: int, factors: int) -> Iterator[tuple[int, ...]]:
    if factors == 1:
        yield (number,)
        return
    for first in range(1, math.isqrt(number) + 1):
        if number % first == 0:
            yield from ((first, *rest) for rest in _factorisations(number // first, factors - 1))
