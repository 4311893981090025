"""How host code is read: what `launches` and `tensors` share.

walk                  One walk over a function, for any kind of value; variables: its scopes and arms
cuda, rust, python    Each language's syntax, as functions of a node and as a front end of the walk
modules, imports      Where a Python import leads, and what a name means through it
bindings              The names under which Python reaches C++ functions
pointers              Whether C++ reads or writes through a pointer
cupy, triton          Kernels that Python launches, and what they do to their arguments
"""
