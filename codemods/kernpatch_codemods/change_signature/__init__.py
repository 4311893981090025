"""Change a kernel's parameters, with every declaration and launch."""
