"""A backend whose clock is arithmetic, so that measuring can be tested without PyTorch."""

from clustersim.studies.measure import CannotRunError


class FakeGpu:
    """`cost(kernel, now)` gives the seconds of a call, or the reason that it cannot run."""

    name = "Fake GPU"
    cache_bytes = 50 * 2**20

    def __init__(self, cost=lambda kernel, now: 1e-3, heating_s=0.0):
        self.cost, self.heating_s = cost, heating_s
        self.now = 0.0
        self.loads = []

    def load(self, kernel, copies):
        self.loads.append((kernel.name, copies))

        def run(laps):
            if isinstance(each := self.cost(kernel, self.now), str):
                raise CannotRunError(each)
            self.now += laps * copies * each
            return laps * copies * each

        return run
