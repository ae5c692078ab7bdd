"""The Gallery tab's state."""
