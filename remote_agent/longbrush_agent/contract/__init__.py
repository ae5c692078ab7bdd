"""What the desktop and the agent share. It needs only the standard library and msgspec."""
