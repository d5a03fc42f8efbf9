"""The aggregator: stores runs, serves Prometheus, and routes clients' commands."""
