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
