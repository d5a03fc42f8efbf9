"""The sensors of GPUs, energy, the fabric and shared file systems. Each is read off the loop."""
