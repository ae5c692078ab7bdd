"""The flags that recipe options declare."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from longbrush.core.recipes.options import INPUTS
from longbrush.core.recipes.request import FIELD_TYPES, Request


def typed_flags(context: typer.Context, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a command's values that were typed, and are not its defaults."""
    sources = {name: context.get_parameter_source(name) for name in values}
    return {name: values[name] for name, it in sources.items() if it and it.name != "DEFAULT"}


def with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each option's input. Those it does not name go to its `**`."""
    signature = inspect.signature(command)
    flags = {k: each for k, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
    for field, each in INPUTS.items():
        kind, default = FIELD_TYPES[field], getattr(Request, field)
        shown: str | bool = str(default) if each.needs else True
        flag = typer.Option(help=each.help, metavar=each.metavar, show_default=shown)
        if each.needs:  # to tell whether it was given
            kind, default = kind | None, None
        command.__annotations__[field] = annotation = Annotated[kind, flag]
        flags[field] = inspect.Parameter(
            field, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
        )
    vars(command)["__signature__"] = signature.replace(parameters=list(flags.values()))
    return command
