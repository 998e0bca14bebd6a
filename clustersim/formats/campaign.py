"""A campaign's settings from a YAML file and overrides."""

import os.path
from collections.abc import Mapping
from pathlib import Path

from clustersim.formats.document import parse_document
from clustersim.formats.settings import Settings, read_overrides, with_keys
from clustersim.formats.text import read_text
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.errors import InputError, blaming


def load_campaign(
    source: str | Path | None = None, overrides: Mapping[str, object] | None = None
) -> CampaignSettings:
    """Settings from a YAML file, if one is given, with overrides such as `{"checkpoint.mode": "async"}`."""
    changes = read_overrides(overrides, CampaignSettings)
    written = {} if source is None else _read(str(source))
    try:
        return CampaignSettings.from_dict(with_keys(written, changes))
    except InputError as error:
        if source is not None and not any(f"{error.key}.".startswith(f"{key}.") for key in changes):
            error.source = str(source)
        raise


def _read(source: str) -> Settings:
    with blaming(source):
        text = read_text(Path(os.path.expanduser(source)))  # noqa: PTH111 (pathlib can raise)
        return parse_document(text, "keys such as days: and checkpoint:")
