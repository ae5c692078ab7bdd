"""Reading any tool's generation metadata from pictures and pasted text."""
