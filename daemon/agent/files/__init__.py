"""A job's files: their accounts, what the rules see of them, and the hints that follow."""
