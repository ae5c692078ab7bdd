"""Keeping the library in step with hosts, buckets and rented machines."""
