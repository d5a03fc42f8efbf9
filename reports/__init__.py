"""Reports for people and scripts, made from stored runs and experiments."""
