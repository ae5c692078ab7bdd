"""Training: importing datasets, editing captions, and planning and managing runs."""
