"""The fuzzy rule language, its engine and the shipped rule base."""
