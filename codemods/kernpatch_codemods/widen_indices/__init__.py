"""The parts of `widen-indices`."""
