"""Stored runs, played through the rules again."""
