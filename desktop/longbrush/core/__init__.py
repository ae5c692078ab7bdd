"""Everything that the window and the command line do to data. No Qt."""
