"""Where the double-click app starts."""

import ctypes
import os
import sys

from longbrush.__main__ import main

# PyInstaller points these at its own libraries, which the programs that we start must not load.
if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
    os.environ["LD_LIBRARY_PATH"] = original
else:
    os.environ.pop("LD_LIBRARY_PATH", None)
if sys.platform == "win32":
    ctypes.windll.kernel32.SetDllDirectoryW(None)
main()
