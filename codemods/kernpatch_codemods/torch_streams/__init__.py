"""The parts of `torch-streams`."""
