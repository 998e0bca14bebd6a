"""JSON as plain data, within the input limits, and with no key given twice."""

import json
from collections import Counter
from typing import Any

from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

_TOO_DEEP = f"is nested past the limit of {limits.YAML_DEPTH} levels"


def parse_json(text: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_mapping)
    except json.JSONDecodeError as failure:
        raise InputError(
            f"line {failure.lineno}",
            f"is not valid JSON ({failure.msg}); close every bracket and quote, and remove comments and "
            "commas that nothing follows",
        ) from None
    except ValueError:
        raise InputError("", "has a number with thousands of digits; shorten it") from None
    except RecursionError:
        raise InputError("", _TOO_DEEP) from None

    level = [document]
    for _ in range(limits.YAML_DEPTH + 1):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
    require(not level, "", _TOO_DEEP)
    return document


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(key, "is given twice; keep one")
    return mapping
