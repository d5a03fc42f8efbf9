"""Starts a command for `run`, hands it to an agent, and waits for it."""
