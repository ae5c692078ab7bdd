"""Stored datasets and the checkpoints of training runs."""
