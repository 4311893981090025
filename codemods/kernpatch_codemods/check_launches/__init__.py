"""The parts of `check-launches`."""
