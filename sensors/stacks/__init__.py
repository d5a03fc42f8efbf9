"""Samples of where a job's threads are, taken without stopping them."""
