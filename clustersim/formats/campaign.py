"""A campaign's settings from a YAML file and overrides."""

import os.path
from collections.abc import Mapping
from pathlib import Path

from clustersim.formats.settings import Settings, read_overrides, with_keys
from clustersim.formats.text import read_text
from clustersim.formats.yaml_reader import parse_yaml
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.errors import InputError, blaming, require

_VERSION = 1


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
        document = parse_yaml(read_text(Path(os.path.expanduser(source))))  # noqa: PTH111 (pathlib can raise)
        if not isinstance(document, dict):
            raise InputError("", "must be a YAML mapping, with keys such as days: and checkpoint:")
        version = document.pop("version", _VERSION)
        require(
            str(version) == str(_VERSION),
            "version",
            f"this clustersim reads version {_VERSION}, not {version!r}; upgrade it if the file is newer",
        )
        return document
