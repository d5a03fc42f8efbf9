"""The agent, the aggregator and the link between them."""
