"""Builds the double-click app for this system, and an archive of it, in dist/.

Run it with a Python that has the project's `app` extra.
"""

import os
import platform
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from PIL import Image
from PySide6.QtGui import QGuiApplication, QIcon

from longbrush.core.launcher import desktop_entry

ROOT = Path(__file__).resolve().parent.parent
BUILD, DIST = ROOT / "build", ROOT / "dist"
LOGO = ROOT / "resources" / "icons" / "longbrush.svg"


def make_icons() -> None:
    application = QGuiApplication(["icons", "-platform", "offscreen"])
    BUILD.mkdir(exist_ok=True)
    QIcon(str(LOGO)).pixmap(1024).save(str(BUILD / "icon.png"))
    application.shutdown()
    with Image.open(BUILD / "icon.png") as picture:
        for kind in ("ico", "icns"):
            picture.save(BUILD / f"icon.{kind}")


def main() -> None:
    make_icons()
    spec = ROOT / "packaging" / "longbrush.spec"
    subprocess.run([sys.executable, "-m", "PyInstaller", "--noconfirm", spec], cwd=ROOT, check=True)
    folder = "Longbrush.app" if sys.platform == "darwin" else "Longbrush"
    if sys.platform != "darwin":  # a bundle has it in Contents/Resources/licenses
        shutil.copy(ROOT / "packaging" / "NOTICE.txt", DIST / folder)
    if sys.platform == "linux":  # for a packager, who puts the program on the path
        (DIST / folder / "longbrush.desktop").write_text(desktop_entry(["Longbrush"], "longbrush"))
        shutil.copy(LOGO, DIST / folder)
    name = f"Longbrush-{version('longbrush')}-{platform.system()}-{platform.machine()}"
    print(
        shutil.make_archive(str(DIST / name), "zip" if os.name == "nt" else "gztar", DIST, folder)
    )


if __name__ == "__main__":
    main()
