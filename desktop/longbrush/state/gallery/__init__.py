"""The gallery room's state."""
