"""Longbrush's desktop: the window, the command line, and the core that both use."""
