"""From recipes to pixels, for any family."""
