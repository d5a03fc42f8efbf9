"""Designed experiments: their files, plans, runners and results; machine profiles and stencils."""
