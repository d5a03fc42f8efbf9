"""Reading the node, a job's tasks and its cgroup."""
