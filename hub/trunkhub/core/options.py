"""The base of every typed group of options, and readable errors for them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

Probability = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel):
    """Immutable options that reject unknown keys. A field's docstring is its help."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads yes, no, on and off as booleans, which pydantic would take for 1 and 0.
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("this is not a yes/no option")
        return value


def describe(error: ValidationError, within: str | None = None) -> str:
    """Word the first fault of a validation in one line. `within` names the enclosing section."""
    fault = error.errors()[0]
    key = ".".join(str(part) for part in (within, *fault["loc"]) if part is not None)
    cause = fault["msg"].removeprefix("Value error, ")
    cause = cause[0].lower() + cause[1:]
    if not key:
        return cause
    if fault["type"] == "missing" or isinstance(fault["input"], dict):
        return f"{key}: {cause}"
    return f"{key}={fault['input']!r}: {cause}"
