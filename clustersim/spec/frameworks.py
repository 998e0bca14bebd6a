"""What differs between training frameworks besides their settings. Code asks for a behaviour, never a name.

torchtitan's are those of its release 0.2.2 on PyTorch 2.10.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviours:
    label: str
    fsdp2: bool = False  # its ZeRO-3 is PyTorch's FSDP2
    dtensor: bool = False  # linear layers are plain PyTorch's, one for each weight, and split by DTensor
    torch_loss: bool = False  # the loss is PyTorch's own cross entropy, compiled if it is fused
    fuses_by_compiling: bool = False  # so fusion.activation means that each block is compiled
    transformer_engine: bool = True  # with its workspaces, registered buffers and cached FP8 weights
    # What a search tries: ZeRO levels, and recompute as (mode, modules, method, layers). Empty: Megatron's.
    zero_levels: tuple[int, ...] = ()
    recomputes: tuple[tuple[str, tuple[str, ...] | None, str | None, int | None], ...] = ()


# By their value of framework.name.
FRAMEWORKS = {
    "megatron": Behaviours("Megatron-LM"),
    "torchtitan": Behaviours(
        "torchtitan",
        fsdp2=True,
        dtensor=True,
        torch_loss=True,
        fuses_by_compiling=True,
        transformer_engine=False,
        zero_levels=(3,),
        recomputes=(
            ("none", None, None, None),
            ("selective", ("ops",), None, None),
            *(("full", None, "interval", every) for every in (4, 3, 2)),
            ("full", None, "uniform", 1),
        ),
    ),
}
