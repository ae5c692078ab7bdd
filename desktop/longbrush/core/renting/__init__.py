"""Renting machines: choosing, launching, guarding, stopping, and finding forgotten ones."""
