"""One module for each model family, named as in `contract/families.py`, with a `load` function."""
