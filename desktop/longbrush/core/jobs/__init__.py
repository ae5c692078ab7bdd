"""Queueing and cancelling jobs, and describing their state and cost."""
