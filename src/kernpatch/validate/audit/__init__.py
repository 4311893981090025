"""Measure kernels as they are: their error, what widening would leave of it, and their faults."""
