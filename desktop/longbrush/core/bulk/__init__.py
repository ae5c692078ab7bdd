"""Bulk renders: reading job files, planning, estimating costs and launching lanes."""
