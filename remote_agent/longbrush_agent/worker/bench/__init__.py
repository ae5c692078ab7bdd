"""The host's side of `longbrush bench`: random weights, and the peers' times."""
