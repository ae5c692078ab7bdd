"""The controls, the picture and the history."""
