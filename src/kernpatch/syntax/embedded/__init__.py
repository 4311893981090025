"""CUDA source in the strings of Rust and Python files."""
