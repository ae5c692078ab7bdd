# Describes a host in lines of key=value. It makes the work folder, and changes nothing else.
# Given: WORK and PYTHON, which may be empty, and NAMES, the packages to look for.

absolute() {
    case $1 in
        "~" | "~/"*) printf '%s\n' "$HOME${1#"~"}" ;;
        /*) printf '%s\n' "$1" ;;
        *) printf '%s\n' "$HOME/$1" ;;
    esac
}

describe() {
    [ -f "$1" ] && [ -x "$1" ] || return 0
    (cd / && "$1" - $NAMES 2>/dev/null) <<'PYTHON'
import json, os, re, site, sys
found = {"path": sys.executable, "version": list(sys.version_info[:3]), "packages": {}}
if sys.version_info >= (3, 8):
    from importlib import metadata, util
    for name in sys.argv[1:]:
        try:
            found["packages"][name] = metadata.version(name)
        except Exception:
            pass
    folders = [p for p in sys.path if p.endswith("-packages") and os.path.isdir(p)]
    found["folders"] = folders
    try:  # read rather than import, which takes seconds
        with open(os.path.join(os.path.dirname(util.find_spec("torch").origin), "version.py")) as f:
            found["gpu_build"] = bool(re.search(r"^(cuda|hip)\b.*= *['\"]\d", f.read(), re.M))
    except Exception:
        pass
print("python=" + json.dumps(found))
PYTHON
}

if [ -z "$WORK" ]; then
    # RunPod's and Vast.ai's lasting disk; on RunPod everything else is erased by a stop.
    if [ -d /workspace ] && [ -w /workspace ]; then WORK=/workspace/longbrush; else WORK=.longbrush; fi
fi
WORK=$(absolute "$WORK")
(umask 077 && mkdir -p "$WORK") || exit 1
[ -w "$WORK" ] || { echo "$WORK cannot be written"; exit 1; }
printf 'work=%s\nhome=%s\n' "$WORK" "$HOME"
echo "machine=$(uname -n)"
echo "filesystem=$(stat -f -c %T "$WORK" 2>/dev/null)"
nvidia-smi --query-gpu=name --format=csv,noheader >/dev/null 2>&1 && {
    nvidia-smi --query-gpu=name --format=csv,noheader | sed 's/^/gpu=/'
    nvidia-smi | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/cuda=\1/p'
}
for tool in micromamba mamba conda /opt/conda/bin/conda; do
    if command -v "$tool" >/dev/null 2>&1; then echo "conda=$(command -v "$tool")"; break; fi
done

if [ -n "$PYTHON" ]; then
    case $PYTHON in
        */*) describe "$(absolute "$PYTHON")" ;;
        *) describe "$(command -v "$PYTHON")" ;;
    esac
else
    # A command over SSH gets a bare PATH, so the usual homes of PyTorch are named outright.
    for python in /venv/main/bin/python /opt/conda/bin/python /opt/pytorch/bin/python \
        "$HOME"/miniconda3/bin/python "$HOME"/miniforge3/bin/python "$HOME"/anaconda3/bin/python; do
        describe "$python"
    done
    for name in python3 python python3.12 python3.13 python3.11 python3.14; do
        describe "$(command -v "$name")"
    done
fi
exit 0
