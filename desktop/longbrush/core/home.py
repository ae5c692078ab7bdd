"""Where Longbrush keeps things on this computer."""

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes, write_durably

IS_APP = bool(getattr(sys, "frozen", False))  # the packaged, double-click app
_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the resources inside the package; a checkout has them at its top.
RESOURCES = _PACKAGE / "resources"
if not RESOURCES.is_dir():
    RESOURCES = _PACKAGE.parent.parent / "resources"
PRACTICE_FOLDER = RESOURCES / "practice-model"
DAY_FOLDERS = "????-??-??"  # in the pictures folder, where drawn pictures are put


class _Location(msgspec.Struct):
    """The chosen library folder. `has_pictures` is stored, as its drive may be unplugged."""

    root: str = ""
    has_pictures: bool = False
    format: Literal[1] = 1


@dataclass(frozen=True)
class Home:
    """The data folder, and the paths in it.

    A folder that `is_chosen` in Settings must exist already, since its drive may be unplugged. If
    that choice `is_unreadable`, the paths are the default ones, and must not be opened.
    """

    root: Path
    pictures: Path
    is_chosen: bool = False
    is_unreadable: bool = False

    @staticmethod
    def at(root: Path) -> "Home":
        return Home(root, root / "pictures")

    @staticmethod
    def find() -> "Home":
        if chosen := os.environ.get("LONGBRUSH_HOME"):
            return Home.at(Path(chosen).expanduser().absolute())
        location = _read_location()
        root = Path(location.root) if location and location.root else _default_root()
        # Path's own is_dir raises on a lost drive.
        has_own = (location and location.has_pictures) or os.path.isdir(root / "pictures")  # noqa: PTH112
        pictures = root / "pictures" if has_own else platformdirs.user_pictures_path() / "Longbrush"
        return Home(root, pictures, location is None or bool(location.root), location is None)

    @property
    def holds_library(self) -> bool:
        return any(map(os.path.exists, (self.database, self.locks)))

    def copy_id(self) -> str:
        """Return an id that differs between copies of this folder, and changes when it moves.

        It is never stored.
        """
        place = platform.node(), self.root.resolve(), self.root.stat().st_ino
        return hash_bytes(ascii(place).encode())[:8]

    @property
    def database(self) -> Path:
        return self.root / "library.sqlite"

    @property
    def hosts(self) -> Path:
        return self.root / "hosts.json"

    @property
    def rentals(self) -> Path:
        return self.root / "rentals.json"

    @property
    def speeds(self) -> Path:
        return self.root / "speeds.json"

    @property
    def offers(self) -> Path:
        return self.root / "offers.json"

    @property
    def ssh_key(self) -> Path:
        return self.root / "keys" / "rented"

    @property
    def window(self) -> Path:
        return self.root / "window.json"

    @property
    def agent(self) -> Path:
        return self.root / "agent"

    @property
    def hub_cache(self) -> Path:
        return self.root / "hub" / "v1"

    @property
    def inputs(self) -> Path:
        return self.root / "inputs"

    @property
    def plan_archives(self) -> Path:
        return self.root / "folios"

    @property
    def training(self) -> Path:
        return self.root / "training" / "v1"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def log(self) -> Path:
        return self.root / "longbrush.log"


def choose_home(folder: Path | None) -> Home:
    """Make this folder the library that Longbrush opens; None restores the default."""
    if fixed := os.environ.get("LONGBRUSH_HOME"):
        message = f"LONGBRUSH_HOME is set to {fixed}, and it decides which library is opened."
        raise LongbrushError("bad_home", message, "Change it or remove it.")
    root = folder.expanduser().resolve() if folder else _default_root().resolve()
    if root == _default_root().resolve():
        location_file().unlink(missing_ok=True)
    elif Home.at(root).database.is_file():
        location = _Location(str(root), Home.at(root).pictures.is_dir())
        write_durably(location_file(), msgspec.json.encode(location))
    else:
        remedy = "Choose the folder that has library.sqlite in it."
        raise LongbrushError("bad_home", f"{root} holds no Longbrush library.", remedy)
    return Home.find()


def _default_root() -> Path:
    return platformdirs.user_data_path("longbrush", appauthor=False)


def location_file() -> Path:
    """Return the file that names the chosen library, outside the deletable default folder."""
    return _default_root().with_name("longbrush-location.json")


def _read_location() -> _Location | None:
    """Read the location file; None if it exists but cannot be read."""
    try:
        return msgspec.json.decode(location_file().read_bytes(), type=_Location)
    except (FileNotFoundError, NotADirectoryError):
        return _Location()
    except (OSError, ValueError):
        return None
