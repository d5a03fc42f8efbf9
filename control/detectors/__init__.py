"""Finds, at a job's end, the trouble that rules cannot see."""
