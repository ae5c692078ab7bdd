"""Training: datasets, planning a run, and what comes back."""
