"""Bulk renders beyond one machine. The desktop uses `bucket` and `bucket_layout` too."""
