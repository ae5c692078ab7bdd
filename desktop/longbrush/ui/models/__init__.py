"""The Library room, and getting models."""
