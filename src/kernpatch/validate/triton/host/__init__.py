"""Follows a Python wrapper to its Triton launch, on example sizes and with no tensors.

A Triton kernel is compiled for each value of its constexprs, so that one path through the wrapper has to be
taken. Each number on the way keeps its formula, and each branch leaves a condition. The syntax tree is read as
data: only the functions in `library` do anything.
"""
