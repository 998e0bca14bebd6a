"""A campaign's settings: how long it lasts, what breaks, and how the job saves and recovers.

docs/faults.md gives the source of each default.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from clustersim.spec import limits
from clustersim.spec.checks import only_with
from clustersim.spec.errors import InputError, require
from clustersim.spec.fields import AnyCase, Bandwidth, Count, Number, Seconds, Spec, Whole
from clustersim.spec.units import Dimension

DAY = 86_400.0

_TOKENS = Dimension(
    "token count", {"K": 1e3, "k": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}, "300B, 15T or 1.5e13"
)
_LONGEST = 1e15  # seconds; sums and products of such times stay finite

Duration = Annotated[Seconds, Field(le=_LONGEST)]
Period = Annotated[Seconds, Field(ge=0.001, le=_LONGEST)]
Tokens = Annotated[float, BeforeValidator(_TOKENS.parse), Field(ge=1, le=1e24)]
Scope = Literal["host", "rack", "switch"]


class Component(Spec):
    name: str = Field(description="Shown in reports")
    gpu_mtbf: Period = Field(description="Mean GPU time between its failures, such as 100000 h")
    loses_node: bool = Field(True, description="The node goes for repair. False: a restart is enough")


class Incident(Spec):
    at: Duration = Field(description="Time since the campaign began, such as 36 h")
    component: str = Field("replayed", description="Shown in reports")
    loses_node: bool = Field(True, description="The node goes for repair. False: a restart is enough")
    node: str | None = Field(None, description="The host's name, which tells its failures from others'")
    takes: Annotated[Scope, AnyCase] = Field("host", description="What goes for repair")
    repair: Duration | None = Field(None, description="Time until it is back. Unset: recovery.repair")

    @model_validator(mode="after")
    def _obeys_rules(self) -> Self:
        only_with(self.loses_node, "loses_node true", self, "takes", "repair")
        return self


def _list_of(kind: type[Spec], key: str, example: str) -> BeforeValidator:
    """Reads items one by one, so that an error can say which."""

    def read_item(number: int, item: object) -> Spec:
        if isinstance(item, kind):
            return item
        require(isinstance(item, Mapping), f"{key}.{number}", f"must be a section, such as {example}")
        try:
            return kind.from_dict(item)  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(f"{key}.{number}.{error.key}", error.problem) from None

    def read(items: object) -> object:
        if not isinstance(items, list | tuple):
            raise ValueError(f"must be a list, such as [{example}]")
        return [read_item(*numbered) for numbered in enumerate(items)]

    return BeforeValidator(read)


Components = Annotated[
    tuple[Component, ...], _list_of(Component, "failures.components", "{name: HBM, gpu_mtbf: 300000 h}")
]
Incidents = Annotated[tuple[Incident, ...], _list_of(Incident, "failures.replay", "{at: 36 h}")]


class Outages(Spec):
    mtbf: Period | None = Field(None, description="Mean time between failures of each one. Unset: never")
    repair: Duration | None = Field(None, description="Mean time until it is back. Unset: recovery.repair")


class RackOutages(Outages):
    nodes: Count | None = Field(
        None, le=limits.GPUS, description="Nodes in a rack. Unset: those of 32 GPUs, or one larger node"
    )


class Failures(Spec):
    """At most one of the first three. With none, Llama 3's components and rates."""

    gpu_mtbf: Period | None = Field(None, description="Mean GPU time between failures, in Llama 3's mix")
    components: Components | None = Field(None, description="Your own components and their rates")
    replay: Incidents | None = Field(None, description="Exactly these failures in every run, or a log's name")
    racks: RackOutages = Field(default_factory=RackOutages)
    switches: Outages = Field(default_factory=Outages)


class SlowNodes(Spec):
    gpu_mtbf: Period | None = Field(None, description="Mean GPU time until a node turns slow. Unset: never")
    speed: Number = Field(0.8, ge=0.001, lt=1, description="Its GPUs' fraction of healthy kernel speed")
    detection: Duration = Field(3600, description="Time until it is found, and evicted")


class Checkpoint(Spec):
    mode: Annotated[Literal["blocking", "async", "memory"], AnyCase] = Field(
        "blocking", description="Stall for the write, write in the background, or keep it in host memory"
    )
    every: Period | None = Field(None, description="Training time between stalls. Unset: the best")
    stall: Duration | None = Field(None, description="Time that one stops training. Unset: from its size")
    overhead: Duration = Field(0.5, description="Part of a stall that does not depend on size")
    storage_bandwidth: Bandwidth = Field(2e12, description="Of the whole file system, each way")
    node_bandwidth: Bandwidth = Field(1.2e9, description="Between one node and storage, each way")
    persist_every: Period = Field(1800, description="In memory: training time between writes to storage")
    peer_copy: bool = Field(True, description="In memory: the next node keeps a copy of each node's part")


class Restart(Spec):
    total: Duration | None = Field(None, description="From a failure to training again. Unset: the parts")
    detection: Duration = Field(90, description="Time-out after which a failure is noticed")
    diagnosis: Duration = Field(180, description="Time to check the nodes and find the faulty one")
    reschedule: Duration = Field(120, description="Time to place the job again, if its nodes change")
    setup: Duration = Field(30, description="Time to set up communicators")
    reload: Duration | None = Field(None, description="Time to load a checkpoint. Unset: from its size")


class Recovery(Spec):
    policy: Annotated[Literal["replace", "wait", "spares", "elastic"], AnyCase] = Field(
        "replace",
        description="For a lost node: always get another, wait for its repair, take a spare, or shrink",
    )
    spares: Whole = Field(0, le=limits.GPUS, description="Hot spare nodes, with spares or elastic")
    repair: Duration = Field(DAY, description="Mean time until a lost node is back")
    repair_median: Period | None = Field(
        None, description="Makes repair times log-normal, with this median. Unset: each takes the mean"
    )


class CampaignSettings(Spec):
    """Make one with `load_campaign`."""

    version: Literal[1] = Field(1, description="Version of this file format")
    warnings: tuple[str, ...] = Field((), description="Caveats that every result repeats")
    days: Number = Field(ge=0.001, le=36_500, description="Length of the campaign, such as 54")
    start: str | None = Field(
        None, description="The date or time in failures.replay at which the campaign begins"
    )
    runs: Count = Field(100, le=100_000, description="Seeded runs to average")
    tokens: Tokens | None = Field(None, description="A budget to report the time for, such as 15T")
    failures: Failures = Field(default_factory=Failures)
    slow_nodes: SlowNodes = Field(default_factory=SlowNodes)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    restart: Restart = Field(default_factory=Restart)
    recovery: Recovery = Field(default_factory=Recovery)

    @property
    def seconds(self) -> float:
        return self.days * DAY

    @model_validator(mode="after")
    def _obeys_rules(self) -> Self:
        sources = ("gpu_mtbf", "components", "replay")
        given = [f"failures.{name}" for name in sources if getattr(self.failures, name) is not None]
        if len(given) > 1:
            raise InputError(given[0], f"and {given[1]} both say how often things fail; keep one")
        policy, checkpoint, restart = self.recovery.policy, self.checkpoint, self.restart
        require(
            policy != "spares" or self.recovery.spares,
            "recovery.spares",
            "must be 1 or more with recovery.policy spares; try 16, or the policy wait",
        )

        def refuse_unless(condition: object, needs: str, section: str, *names: str) -> None:
            only_with(condition, needs, self, *(f"{section}.{name}" for name in names))

        require(
            (self.recovery.repair_median or 0) <= self.recovery.repair,
            "recovery.repair_median",
            "must not be above recovery.repair, the mean; set both, as in 20 h and 5.5 d",
        )
        # `load_campaign` counts the replayed times from it, and so uses it up.
        only_with(False, "failures.replay", self, "start")
        failures = self.failures
        refuse_unless(
            failures.replay is None, "failures.replay unset", "failures", "racks.mtbf", "switches.mtbf"
        )
        listed = {each.takes for each in failures.replay or ()}
        for scope, name, keys in (
            ("rack", "racks", ("repair", "nodes")),
            ("switch", "switches", ("repair",)),
        ):
            can_fail = getattr(failures, name).mtbf or scope in listed
            refuse_unless(can_fail, f"failures.{name}.mtbf", f"failures.{name}", *keys)
        pooled, in_memory = policy in ("spares", "elastic"), checkpoint.mode == "memory"
        parts = ("detection", "diagnosis", "reschedule", "setup", "reload")
        refuse_unless(pooled, "recovery.policy spares or elastic", "recovery", "spares")
        refuse_unless(self.slow_nodes.gpu_mtbf, "slow_nodes.gpu_mtbf", "slow_nodes", "speed", "detection")
        refuse_unless(restart.total is None, "restart.total unset", "restart", *parts)
        refuse_unless(in_memory, "checkpoint.mode memory", "checkpoint", "persist_every", "peer_copy")
        refuse_unless(checkpoint.stall is None, "checkpoint.stall unset", "checkpoint", "overhead")
        timed_write = checkpoint.stall is None or checkpoint.mode != "blocking"
        refuse_unless(
            timed_write or (restart.total is None and restart.reload is None),
            "a stall or a reload that is timed from the checkpoint's size",
            "checkpoint",
            "storage_bandwidth",
            "node_bandwidth",
        )
        return self
