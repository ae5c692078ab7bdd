"""`longbrush bench`: a standard job, timed beside other programs on the same weights."""
