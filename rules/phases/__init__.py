"""Phases, by hidden Markov models."""
