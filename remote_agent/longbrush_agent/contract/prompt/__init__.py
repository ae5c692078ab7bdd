"""A1111's prompt grammar. `expand.py` resolves templates, and `parse.py` parses the result."""
