"""What starts jobs on a node: batch schedulers and container runtimes."""
