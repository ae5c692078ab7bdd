"""One module for each family: a `FACTS` literal (see `contract/families.py`) and a `MODEL`."""
