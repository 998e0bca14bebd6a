"""What is wrong with the cluster during the step."""

from typing import Annotated

from pydantic import Field

from clustersim.spec.fields import Number, Spec, Whole

Speed = Annotated[Number, Field(ge=0.001, le=1)]


class Faults(Spec):
    """Departures from a healthy cluster, as in `Faults(slow_gpus={17: 0.8})`."""

    slow_gpus: dict[Whole, Speed] = Field(
        default_factory=dict, description="Each slow rank's fraction of healthy kernel speed"
    )
    slow_nics: dict[Whole, Speed] = Field(
        default_factory=dict, description="For each rank, the fraction of its NIC's healthy bandwidth"
    )
    slow_links: dict[str, Speed] = Field(
        default_factory=dict, description="For each link, named as in leaf0-spine0, the same"
    )
