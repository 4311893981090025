"""Compile a kernel before and after a change, run both and compare."""
