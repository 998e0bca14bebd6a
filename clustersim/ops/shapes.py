"""What tables of kernels need to say about one: a single call of it, and its mask."""

from typing import Literal

from clustersim.ops.kernels import Attention, Elementwise, Kernel

Mask = Literal["full", "causal", "window"]

_CAUSAL_SHARE = 0.5


def single_call(kernel: Kernel) -> Kernel:
    if isinstance(kernel, Elementwise):
        return kernel._replace(bytes=kernel.bytes / kernel.calls, calls=1)
    return kernel._replace(calls=1)


def mask_of(attention: Attention) -> Mask:
    if attention.visible == 1:
        return "full"
    return "causal" if attention.visible == _CAUSAL_SHARE else "window"
