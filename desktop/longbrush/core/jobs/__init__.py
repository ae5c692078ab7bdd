"""Submitting jobs, keeping hosts in step with the library, and taking in results."""
