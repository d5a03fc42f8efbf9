"""The sensors that say why a job is slow, stuck or dead. control/detectors/ words what they record."""
