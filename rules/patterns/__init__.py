"""How a file is accessed: a network that names the pattern, and a model that predicts a route."""
