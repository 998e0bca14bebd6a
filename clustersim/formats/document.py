"""A YAML file of ours: a mapping, with the version of its format."""

from clustersim.formats.json_reader import parse_json
from clustersim.formats.settings import Settings
from clustersim.formats.yaml_reader import parse_yaml
from clustersim.spec.errors import InputError, require

VERSION = 1


def parse_document(text: str, expected: str, is_json: bool = False) -> Settings:
    """The settings, without the version. `expected` says what the mapping should hold."""
    document = parse_json(text) if is_json else parse_yaml(text)
    if not isinstance(document, dict):
        raise InputError("", f"must be a {'JSON object' if is_json else 'YAML mapping'}, with {expected}")
    version = document.pop("version", VERSION)
    require(
        str(version) == str(VERSION),
        "version",
        f"this clustersim reads version {VERSION}, not {version!r}; upgrade it if the file is newer",
    )
    return document
