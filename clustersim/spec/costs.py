"""What a cluster's parts cost and draw. Only the user knows, so no preset says."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from clustersim.spec.errors import require
from clustersim.spec.fields import Number, Spec

PARTS = ("gpu", "nic", "switch", "cable")

Amount = Annotated[Number, Field(ge=0, le=1e15)]


class Costs(Spec):
    """In any one currency. A GPU's figures include its share of the host and the scale-up links."""

    gpu_price: Amount | None = Field(None, description="Of a GPU with its share of the node, in any currency")
    nic_price: Amount | None = Field(None, description="Of a NIC")
    switch_price: Amount | None = Field(None, description="Of a switch of the fabric")
    cable_price: Amount | None = Field(None, description="Of a cable of the fabric, with its optics")
    years: Number | None = Field(None, ge=0.01, description="Years over which those prices are amortised")
    gpu_watts: Amount | None = Field(None, description="Mean draw of a GPU with its share of the node")
    nic_watts: Amount | None = Field(None, description="Mean draw of a NIC")
    switch_watts: Amount | None = Field(None, description="Mean draw of a switch")
    cable_watts: Amount | None = Field(None, description="Mean draw of a cable's optics")
    electricity_price: Amount | None = Field(None, description="Of a kWh")

    @property
    def prices(self) -> dict[str, float]:
        """Of the parts that have one."""
        return self._given("price")

    @property
    def watts(self) -> dict[str, float]:
        return self._given("watts")

    def _given(self, figure: str) -> dict[str, float]:
        return {part: value for part in PARTS if (value := getattr(self, f"{part}_{figure}")) is not None}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        require(self.years or not self.prices, "costs.years", "is needed to amortise the prices; try 4")
        require(self.prices or not self.years, "costs.years", "needs a price, such as costs.gpu_price")
        require(
            self.watts or self.electricity_price is None,
            "costs.electricity_price",
            "needs a power draw, such as costs.gpu_watts",
        )
        return self
