"""The checks of `launch-contract`."""
