"""The base of every spec, the types of their fields, and validation errors in the user's terms."""

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator

from clustersim.spec import units
from clustersim.spec.errors import InputError, did_you_mean

_DTYPE_SPELLINGS = {"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32"}
_DTYPE_SPELLINGS |= dict.fromkeys(("float8", "float8_e4m3fn", "float8_e5m2"), "fp8")
_LARGEST_WHOLE_NUMBER = 10**15
# By pydantic's type of error, whose own messages speak of Python.
_RULES = {
    "bool": "must be true or false",
    "float": "must be a number, such as 0.5",
    "finite_number": "must be a finite number",
    "int": "must be a whole number, such as 8",
    "int_from_float": "must be a whole number, such as 8",
    "string": "must be text",
    "tuple": "must be a list, in square brackets",
    "dict": "must be a section of key: value pairs",
    "literal_error": "must be {expected}",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be {ge} or more",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be {le} or less",
    "too_short": "lists too few; give {min_length} or more, or leave it out",
    "too_long": "lists too many; give {max_length} or fewer",
}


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
    word = value.strip().lower().replace("-", "_").removeprefix("torch.")
    return _DTYPE_SPELLINGS.get(word, word)


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int | float) else value


def _distinct_keys(given: Any, validate: Callable[[Any], dict[Any, Any]]) -> object:
    """3 and 03 are two keys in a file, but one number."""
    mapping = validate(given)
    for key, value in given.items() if len(mapping) < len(given) else ():
        ((number, read),) = validate({key: value}).items()
        if mapping[number] != read:
            raise ValueError(f"{number} is given twice, as {read} and as {mapping[number]}; keep one")
    return mapping


Whole = Annotated[int, BeforeValidator(whole_number), Field(ge=0)]
Count = Annotated[int, BeforeValidator(whole_number), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_number)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Efficiency = Annotated[Number, Field(ge=0.001, le=1)]
Bytes = Annotated[float, BeforeValidator(units.SIZE.parse), Field(ge=0)]
Seconds = Annotated[float, BeforeValidator(units.TIME.parse), Field(ge=0)]
Bandwidth = Annotated[float, BeforeValidator(units.BANDWIDTH.parse), Field(ge=1)]
FlopRate = Annotated[float, BeforeValidator(units.FLOP_RATE.parse), Field(ge=1)]
DistinctKeys = WrapValidator(_distinct_keys)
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
    def without_blanks(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A section or list with nothing under it sets nothing, except where null means "unset"."""
        kept = {}
        for name, value in settings.items():
            annotation = field.annotation if (field := cls.model_fields.get(name)) else None
            section = section_of(annotation)
            if value is None and (
                annotation is section is not None or get_origin(annotation) in (tuple, dict)
            ):
                continue
            if section and isinstance(value, Mapping):
                value = section.without_blanks(value)
            elif section and isinstance(value, list):
                value = [
                    section.without_blanks(each) if isinstance(each, Mapping) else each for each in value
                ]
            kept[name] = value
        return kept

    @classmethod
    def keys_and_fields(cls) -> Iterator[tuple[str, Any]]:
        """Every dotted key below this section, with its pydantic field."""
        for name, field in cls.model_fields.items():
            if section := section_of(field.annotation):
                yield from ((f"{name}.{key}", leaf) for key, leaf in section.keys_and_fields())
            else:
                yield name, field

    @classmethod
    def unknown_key(cls, key: str) -> InputError:
        return InputError(
            key, f"unknown key; {_hint_for_key(key, [name for name, _ in cls.keys_and_fields()])}"
        )


def section_of(annotation: object) -> type[Spec] | None:
    kinds = (annotation, *get_args(annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Spec)), None)


def _explain(spec: type[Spec], failure: ValidationError) -> InputError:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    fields = dict(spec.keys_and_fields())
    match error["type"]:
        case "extra_forbidden" | "invalid_key":
            return spec.unknown_key(key)
        case "missing" if field := fields.get(_unnumbered(key)):
            return InputError(key, f"is required: {field.description}")
        case "missing" | "model_type":
            inner = [name for name, field in fields.items() if name.startswith(f"{_unnumbered(key)}.")]
            if not inner:  # within a list
                return InputError(key, "is required" if error["type"] == "missing" else "must be a section")
            return InputError(key, f"must be a section, with keys such as {', '.join(inner[:3])}")
        case "value_error" if error["input"] is not None:
            return InputError(key, str(error["ctx"]["error"]))
    if error["input"] is None:
        return InputError(key, "has no value; give it one, or leave it out")
    limits = {name: f"{v:g}" if isinstance(v, float) else v for name, v in error.get("ctx", {}).items()}
    rule = _RULES.get(error["type"].removesuffix("_parsing").removesuffix("_type"), "must be something else")
    value = error["input"]
    shown = as_typed(value) if isinstance(value, bool) else reprlib.repr(value)
    return InputError(key, rule.format(**limits) + ("" if "_length" in rule else f", not {shown}"))


def _unnumbered(key: str) -> str:
    return re.sub(r"\.\d+(?=\.|$)", "", key)


def _hint_for_key(key: str, known: list[str]) -> str:
    section, _, word = key.rpartition(".")
    if re.match(r"\d{3}\b", word):
        return "within braces a comma ends a value, so write numbers without thousands separators"
    if "\u00a0" in word:
        return "it has a no-break space, as text copied from a web page may; type a plain one"
    section = _unnumbered(section)
    if key in known:
        return f"{key} takes a value, and a file nests its sections instead of using dots"
    if elsewhere := [name for name in known if name.endswith(f".{word}")]:
        return f"did you mean {' or '.join(elsewhere)}?"
    prefix = f"{section}." if section else ""
    siblings = [name.removeprefix(prefix).partition(".")[0] for name in known if name.startswith(prefix)]
    return did_you_mean(word, dict.fromkeys(siblings)) if siblings else _hint_for_key(section, known)
