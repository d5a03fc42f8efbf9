"""How messages travel: the link to the aggregator, its spool, and the sockets."""
