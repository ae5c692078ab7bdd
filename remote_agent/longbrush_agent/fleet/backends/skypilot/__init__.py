"""Lanes as SkyPilot's managed jobs."""
