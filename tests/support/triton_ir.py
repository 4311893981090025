"""Triton's front end alone, which checks a kernel's types and is quick."""

import runpy

import pytest


def front_end(code, path, signature, constexprs):
    """The first IR of the kernel `k`."""
    triton = pytest.importorskip("triton")
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import make_backend

    path.write_text(code)
    target = GPUTarget("cuda", 90, 32)
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    types = signature | dict.fromkeys(constexprs, "constexpr")
    source = triton.compiler.ASTSource(runpy.run_path(str(path))["k"], types, constexprs)
    functions = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(target, options, *functions, context)
    assert module.verify()
    return str(module)
