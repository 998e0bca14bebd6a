"""benchmarks/collectives.py, without its refits."""

import numpy as np

from benchmarks import collectives
from clustersim import load_topology
from clustersim.studies.calibration.fitting import value_of


def test_published_collectives_are_predicted_within_their_targets():
    rows = collectives.read_rows()
    errors = np.array([collectives.predict(row)[0] - 1 for row in rows])
    assert [line for line, is_met in collectives.verdicts(rows, errors) if not is_met] == []
    assert [is_met for _, is_met in collectives.verdicts(rows, errors + 0.15)] == [False, False]


def test_the_presets_that_share_a_fitted_value_all_have_it():
    every = {row["topology"] for row in collectives.read_rows()}
    for each in collectives.FITTED:
        values = {value_of(load_topology(preset), each.key) for preset in each.presets or every}
        assert values == {collectives.shipped(each)}, each.key
