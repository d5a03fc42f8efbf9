"""Cuts the data at the source. The aggregator plans, and the agents send what the plans ask for."""
