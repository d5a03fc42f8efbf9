"""The agent: samples a node and its jobs, evaluates the rules, and acts."""
