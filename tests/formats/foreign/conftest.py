import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def sample(write):
    """Copies a sample to a scratch folder, with these keys changed."""

    def sample(name, **changes):
        return write(f"{name}.json", json.dumps(json.loads((SAMPLES / f"{name}.json").read_text()) | changes))

    return sample
