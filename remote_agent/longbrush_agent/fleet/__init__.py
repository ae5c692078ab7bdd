"""Bulk renders beyond one machine. The desktop uses `bucket` and `depot` too."""
