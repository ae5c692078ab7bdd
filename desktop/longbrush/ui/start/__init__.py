"""The first screen, which leads to a first real picture."""
