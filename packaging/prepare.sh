#!/bin/sh
# Finds a Python that is new enough, and runs prepare.py with it.
here=$(dirname "$0")
for python in python3 python3.13 python3.12 python3.11 python3.14 python; do
    if "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        exec "$python" "$here/prepare.py" "$@"
    fi
done
echo "Longbrush needs Python 3.11 or later. Install it with your package manager or from python.org." >&2
exit 1
