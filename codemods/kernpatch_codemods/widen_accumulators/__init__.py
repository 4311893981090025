"""The parts of `widen-accumulators`."""
