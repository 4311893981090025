"""Triton kernels, from their syntax trees to PTX. Importing a module of this package imports Triton."""
