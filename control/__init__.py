"""The control loop: what is found in a job, what is done about it, and whether that helped."""
