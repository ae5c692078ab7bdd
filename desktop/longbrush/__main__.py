"""`longbrush` alone opens the window; with arguments it is the command line."""

import gc
import sys


def main() -> None:
    gc.disable()  # until the imports are done, of which it would take a tenth
    # Neither pays for the other's imports.
    if len(sys.argv) == 1:
        from longbrush.app import run_window

        sys.exit(run_window())
    from longbrush.cli.main import run_command

    sys.exit(run_command())


if __name__ == "__main__":
    main()
