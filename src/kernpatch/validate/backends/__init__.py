"""Backends run PTX and nothing else."""
