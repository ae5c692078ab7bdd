"""Released names that have moved or been renamed. `AliasFinder` explains the two tables."""

MODULES: dict[str, str] = {}
NAMES: dict[str, dict[str, str]] = {}
