"""`longbrush` alone opens the window; with arguments it is the command line."""

import gc
import os
import signal
import sys

_INTERRUPTED = (
    '{"warnings": [], "error": '
    '{"code": "interrupted", "message": "Interrupted.", "remedy": "", "transient": false}}'
)


def _exit_at_once(*signal_and_frame: object) -> None:
    """Exit on Ctrl+C during the imports, where an exception may be swallowed or replaced."""
    if "--json" in sys.argv:
        print(_INTERRUPTED, flush=True)
    print("Interrupted.", file=sys.stderr, flush=True)
    os._exit(1)


def main() -> None:
    usual = signal.getsignal(signal.SIGINT)
    if usual is signal.default_int_handler:  # a shell's background job ignores Ctrl+C
        signal.signal(signal.SIGINT, _exit_at_once)
    gc.disable()  # until the imports are done: it would take a tenth of their time
    # The window and the command line each import only what they need.
    if len(sys.argv) == 1:
        from longbrush.app import run_window

        sys.exit(run_window())
    from longbrush.cli.main import run_command

    try:
        sys.exit(run_command(on_loaded=lambda: signal.signal(signal.SIGINT, usual)))
    except KeyboardInterrupt:  # before the command began to handle it
        _exit_at_once()


if __name__ == "__main__":
    main()
