"""Changing a running job, under leases that can always be undone."""
