"""The window's saved state: its layout, its host, and the Create tab's form."""

import contextlib
import logging
from pathlib import Path
from typing import Any

import msgspec

from longbrush.core.recipes.options import INPUTS
from longbrush.core.recipes.request import DEFAULT_REFINER_SWITCH, FIELD_TYPES, Request, field_value
from longbrush.state.signals import CREATE
from longbrush_agent.contract.files import write_durably
from longbrush_agent.contract.recipe import Speed

PREFERENCES_FORMAT = 1
log = logging.getLogger(__name__)


class CreateForm(msgspec.Struct, frozen=True):
    """The window's request as it is stored, with the seed and the grid as they were typed.

    An option's input that has no field of its own here is stored in `options`."""

    model: str
    prompt: str
    negative: str
    size: tuple[int, int]
    steps: int
    cfg: float
    sampler: str
    seed: str
    count: int
    guidance: float | None = None
    clip_skip: int = 1
    vae: str | None = None
    refiner: str | None = None
    refiner_switch: float = DEFAULT_REFINER_SWITCH
    speed: Speed = "exact"
    styles: tuple[str, ...] = ()
    grid: tuple[tuple[str, str], ...] = ()  # for each axis: a setting, and its values as typed
    encoders: tuple[str, ...] = ()
    from_library: bool = True
    options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(
        cls, request: Request, seed: str, grid: tuple[tuple[str, str], ...] = ()
    ) -> "CreateForm":
        others = {name: getattr(request, name) for name in INPUTS if name not in _OWN_FIELDS}
        fields = {name: getattr(request, name) for name in _OWN_FIELDS}
        options = tuple(msgspec.to_builtins(others, enc_hook=str).items())
        return cls(**fields, seed=seed, grid=grid, options=options)

    def request(self) -> Request:
        """Return the request without its seed and grid, which may not be valid yet."""
        fields = {name: getattr(self, name) for name in _OWN_FIELDS}
        for name, value in self.options:
            with contextlib.suppress(KeyError, msgspec.ValidationError):  # of a newer Longbrush
                fields[name] = field_value(name, value)
        return Request(**fields)


_OWN_FIELDS = (FIELD_TYPES.keys() & CreateForm.__struct_fields__) - {"seed"}


class Preferences(msgspec.Struct):
    format: int = PREFERENCES_FORMAT
    host: str = "local"
    form: CreateForm | None = None
    layout: dict[str, bytes] = {}
    room: str = CREATE
    scheme: str = "system"  # or dark, or light
    notify: bool = True
    first_choices: tuple[str, ...] = ()  # the defaults that were confirmed on the first screen
    editor_app: str = ""  # the program that Edit in another app starts


def load_preferences(path: Path) -> Preferences:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Preferences)
    except FileNotFoundError:
        pass
    except (OSError, msgspec.DecodeError, UnicodeError) as error:
        log.warning("starting with a fresh layout, since %s cannot be read: %s", path, error)
    return Preferences()


def save_preferences(path: Path, preferences: Preferences) -> None:
    if preferences.format > PREFERENCES_FORMAT:
        return  # written by a newer Longbrush, whose extra fields would be lost
    try:
        write_durably(path, msgspec.json.encode(preferences))
    except OSError as error:
        log.warning("cannot save %s: %s", path, error)
