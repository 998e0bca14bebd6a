"""The base of every spec, the types of their fields, and validation errors in the user's terms."""

import reprlib
from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from clustersim.spec import units
from clustersim.spec.errors import InputError, did_you_mean

_DTYPE_SPELLINGS = {"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32"}
_LARGEST_WHOLE_NUMBER = 10**15


def whole_number(value: object) -> int:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or number != number.to_integral_value():
        raise ValueError(f"must be a whole number, such as 8, not {reprlib.repr(value)}")
    if number.copy_abs() > _LARGEST_WHOLE_NUMBER:
        raise ValueError(f"{number:.3g} is too large; the limit is 1e15")
    return int(number)


def as_typed(value: object) -> str:
    """As `--set` takes it."""
    if isinstance(value, tuple):
        return f"[{','.join(map(str, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, such as 0.5, not {str(value).lower()}")
    return value


def _choice(value: object) -> object:
    if not isinstance(value, str):
        return value
    word = value.strip().lower().replace("-", "_")
    return _DTYPE_SPELLINGS.get(word, word)


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int | float) else value


Whole = Annotated[int, BeforeValidator(whole_number), Field(ge=0)]
Count = Annotated[int, BeforeValidator(whole_number), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_number)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Efficiency = Annotated[Number, Field(ge=0.001, le=1)]
Bytes = Annotated[float, BeforeValidator(units.SIZE.parse), Field(ge=0)]
Seconds = Annotated[float, BeforeValidator(units.TIME.parse), Field(ge=0)]
Bandwidth = Annotated[float, BeforeValidator(units.BANDWIDTH.parse), Field(ge=1)]
FlopRate = Annotated[float, BeforeValidator(units.FLOP_RATE.parse), Field(ge=1)]
AnyCase = BeforeValidator(_choice)
OneOrMore = BeforeValidator(_listed)


class Spec(BaseModel):
    """A frozen section of settings, which refuses keys that it does not know."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as failure:
            raise _explain(cls, failure) from None

    @classmethod
    def keys_and_fields(cls) -> Iterator[tuple[str, Any]]:
        """Every dotted key below this section, with its pydantic field."""
        for name, field in cls.model_fields.items():
            kinds = (field.annotation, *get_args(field.annotation))
            sections = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Spec)]
            if sections:
                yield from ((f"{name}.{key}", leaf) for key, leaf in sections[0].keys_and_fields())
            else:
                yield name, field

    @classmethod
    def unknown_key(cls, key: str) -> InputError:
        return InputError(
            key, f"unknown key; {_hint_for_key(key, [name for name, _ in cls.keys_and_fields()])}"
        )


def _explain(spec: type[Spec], failure: ValidationError) -> InputError:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in error["loc"])
    fields = dict(spec.keys_and_fields())
    match error["type"]:
        case "extra_forbidden":
            return spec.unknown_key(key)
        case "missing" if key in fields:
            return InputError(key, f"is required: {fields[key].description}")
        case "missing" | "model_type":
            inner = [name for name, field in fields.items() if name.startswith(f"{key}.")]
            if not inner:  # within a list
                return InputError(key, "is required" if error["type"] == "missing" else "must be a section")
            return InputError(key, f"must be a section, with keys such as {', '.join(inner[:3])}")
        case "value_error":
            return InputError(key, str(error["ctx"]["error"]))
    rule = error["msg"].replace("Input should", "must")
    return InputError(key, f"{rule}, not {reprlib.repr(error['input'])}")


def _hint_for_key(key: str, known: list[str]) -> str:
    section, _, word = key.rpartition(".")
    if key in known:
        return f"{key} takes a value, and a file nests its sections instead of using dots"
    if elsewhere := [name for name in known if name.endswith(f".{word}")]:
        return f"did you mean {' or '.join(elsewhere)}?"
    prefix = f"{section}." if section else ""
    siblings = [name.removeprefix(prefix).partition(".")[0] for name in known if name.startswith(prefix)]
    return did_you_mean(word, dict.fromkeys(siblings)) if siblings else _hint_for_key(section, known)
