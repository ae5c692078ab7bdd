"""Renting a machine, and its bill."""
