"""The services that can run a fleet's lanes."""
