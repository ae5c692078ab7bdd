"""Turning a request into recipes and a validated job, and a picture back into a request."""
