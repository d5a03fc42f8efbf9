"""One run: its summary, its report and its exports."""
