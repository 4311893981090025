"""Complete a spec entry from the kernel's launch sites and from probing the original on the CPU."""
