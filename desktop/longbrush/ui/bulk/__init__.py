"""Planning a bulk render, and watching it."""
