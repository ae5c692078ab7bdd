"""The Qt widgets. The state that they show is in `longbrush.state`."""
