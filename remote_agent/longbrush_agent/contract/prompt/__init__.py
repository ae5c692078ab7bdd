"""A1111's prompt grammar. `parse.py` is the way in, after `expand.py` has made the choices."""
