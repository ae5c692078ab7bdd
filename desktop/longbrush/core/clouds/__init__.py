"""Providers, rentals and costs."""
