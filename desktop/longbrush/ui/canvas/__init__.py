"""The canvas in the centre of Create."""
