"""Runs PTX on an NVIDIA GPU through CuPy, in a worker process."""
