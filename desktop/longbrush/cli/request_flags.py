"""The flags that recipe options declare, and the request that a command's flags make."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from longbrush.core.recipes.options import INPUTS
from longbrush.core.recipes.request import FIELD_TYPES, Request, parse_size
from longbrush_agent.contract.errors import LongbrushError

_REPEATED = {"style": "styles", "encoder": "encoders", "reference": "references"}


def with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each option's input. Those it does not name go to its `**`."""
    signature = inspect.signature(command)
    flags = {k: each for k, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
    for field, each in INPUTS.items():
        kind, default = FIELD_TYPES[field], getattr(Request, field)
        flag = typer.Option(help=each.help, show_default=str(default) if each.needs else True)
        if each.needs:  # to tell whether it was given
            kind, default = kind | None, None
        command.__annotations__[field] = annotation = Annotated[kind, flag]
        flags[field] = inspect.Parameter(
            field, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
        )
    vars(command)["__signature__"] = signature.replace(parameters=list(flags.values()))
    return command


def request_from_flags(flags: dict[str, Any], **fields: Any) -> Request:
    """Build a request from the flags that are named as its fields, and from other `fields`."""
    for field, each in INPUTS.items():
        if each.needs:
            require_with(flags, field, each.needs)
    given = {name: value for name, value in flags.items() if name in FIELD_TYPES}
    given |= {field: tuple(flags.get(flag) or ()) for flag, field in _REPEATED.items()}
    given["size"] = None if flags["size"] is None else parse_size(flags["size"])
    return Request(**{name: value for name, value in (given | fields).items() if value is not None})


def require_with(flags: dict[str, Any], name: str, other: str) -> None:
    if flags.get(name) is not None and flags.get(other) is None:
        message = f"--{name} has no effect without --{other}.".replace("_", "-")
        raise LongbrushError("bad_value", message, "Give both.")
