"""Longbrush's entry in a Linux desktop's menu of applications."""

import re
import sys
from pathlib import Path

import platformdirs

from longbrush.core.home import IS_APP, RESOURCES
from longbrush_agent.contract.files import write_durably


def desktop_entry(command: list[str], icon: str) -> str:
    # The format reads backslashes twice: as a string's escapes, and then as an argument's.
    escaped = (re.sub(r'["`$\\]', r"\\\g<0>", word).replace("\\", "\\\\") for word in command)
    fields = {
        "Type": "Application",
        "Name": "Longbrush",
        "Comment": "Draw diffusion pictures, here or on a rented GPU",
        "Exec": " ".join(f'"{word}"' for word in escaped).replace("%", "%%"),
        "Icon": icon,
        "Categories": "Graphics;2DGraphics;",
        "StartupWMClass": "Longbrush",
    }
    return "".join(["[Desktop Entry]\n", *(f"{key}={value}\n" for key, value in fields.items())])


def window_command() -> list[str]:
    """Return the command line that opens the window."""
    return [sys.executable] if IS_APP else [sys.executable, "-P", "-m", "longbrush"]


def add_to_menu() -> Path:
    entry = desktop_entry(window_command(), str(RESOURCES / "icons" / "longbrush.svg"))
    path = platformdirs.user_data_path("applications") / "longbrush.desktop"
    write_durably(path, entry.encode())
    return path
