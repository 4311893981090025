"""The Triton front end: from a kernel's syntax tree and its wrapper's to PTX and a launch. No module is imported."""
