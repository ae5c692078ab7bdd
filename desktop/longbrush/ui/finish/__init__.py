"""The finishing dialogs of the first release, kept for programs. The window uses `ui.canvas`."""
