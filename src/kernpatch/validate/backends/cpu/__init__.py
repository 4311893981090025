"""Runs PTX on the CPU: translated to C, compiled by the system's compiler, run in a process of its own."""
