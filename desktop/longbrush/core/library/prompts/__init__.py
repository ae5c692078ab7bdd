"""Prompt history, styles and wildcards."""
