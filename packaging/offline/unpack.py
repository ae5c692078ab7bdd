"""The bundle's `__main__`: it unpacks the bundle, runs the check from there, and deletes it."""

import argparse
import importlib.util
import json
import os
import platform
import runpy
import shutil
import signal
import sys
import zipfile
from pathlib import Path

NEEDED = ("torch", "transformers", "accelerate", "peft", "safetensors", "PIL", "psutil", "filelock")


def require_target(bundle: zipfile.ZipFile) -> None:
    python, machine = "{}.{}".format(*sys.version_info), platform.machine()
    target = json.loads(bundle.read("target.json"))
    if target != {"python": python, "machine": machine}:
        sys.exit(
            f"This bundle is for Python {target['python']} on {target['machine']}. Pack it again "
            f"with: packaging/gpu_check --python {python} --machine {machine}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--work", type=Path, default=Path())
    # The name is fixed, so that a run clears away the models of one that was killed.
    work = parser.parse_known_args()[0].work.absolute() / "gpu_check.work"
    source = work / "source"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with zipfile.ZipFile(sys.argv[0]) as bundle:
            require_target(bundle)
            shutil.rmtree(work, ignore_errors=True)
            bundle.extractall(source)
        paths = [str(source / name) for name in ("desktop", "remote_agent", "site", "")]
        sys.path[:1] = paths
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join([*paths, *inherited])
        if lacking := [name for name in NEEDED if not importlib.util.find_spec(name)]:
            sys.exit(f"This Python lacks {', '.join(lacking)}. Pack again, with --add for each.")
        runpy.run_path(str(source / "packaging" / "offline" / "run.py"))["main"](work)
    except KeyboardInterrupt:
        sys.exit("Interrupted. The report has what was found so far.")
    except OSError as error:
        sys.exit(f"{error}. Choose other folders with --work and --out.")
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main()
