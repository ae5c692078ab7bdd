"""The worker's main loop, its pipe to the daemon, and its output threads."""
