"""Bulk renders: planning them, weighing where to draw them, and following them."""
