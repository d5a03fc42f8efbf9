"""Records, the metric catalogue, wire messages, settings and CPU topology."""
