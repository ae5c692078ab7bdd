"""Host status, and adding a host."""
