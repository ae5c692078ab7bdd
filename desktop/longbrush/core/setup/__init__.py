"""Setting up and maintaining hosts, and copying the library."""
