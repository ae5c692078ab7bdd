"""A1111's prompt grammar. `parse.py` is the way in."""
