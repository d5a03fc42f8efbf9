"""Frames: one sensor's samples over a few ticks, each value within a known bound. See docs/frames.md."""
