"""Connections to the agent, on this computer or over SSH."""
