"""The worker's main loop, its training task, its pipe to the daemon, and its output threads."""
