"""`trimtab tune`: finds the fastest way to start a command, and keeps it for `run --tuned`."""
