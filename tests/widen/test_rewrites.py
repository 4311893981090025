"""Each case is a kernel with its changes marked. Both of its sides must also compile."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from kernpatch.validate.cuda import toolchain
from support.widen import HEADERS, kernel, rewrites, sides

SUM = "«float s = 0.0f→double s = 0.0»;\nLOOP s += x[i];\n"


def case(body, before="", element="float", **settings):
    return kernel(body.replace("MARK", "/* widened from half */"), before, element), settings


def maximum(body, before="", element="float"):
    """The maximum `m` is widened because a sum takes it. That sum is wide already, so it takes `all`."""
    term = "«__half2float(m)→m»" if element == "half" else "m"
    return case(f"{body}\ndouble total = 0;\nLOOP total += {term};", before, element, all=True)


CASES = {
    "sum": case(SUM + "out[0] = s * 0.5f;"),
    "recurrence": case("«float→double» a = 1;\nLOOP a = a * r + x[i];\nout[0] = a;"),
    "fma needs one type": case(
        "«float→double» a = 0;\nLOOP a = «fmaf(x[i], 2.0f→fma(static_cast<double>(x[i]), 2.0», a);\n"
        "out[0] = a;"
    ),
    "an inexact factor keeps its value": case(
        "«float→double» a = 0;\nLOOP a = «fmaf(a, 0.9f, 1→fma(a, static_cast<double>(0.9f), 1.0»);\n"
        "out[0] = a;"
    ),
    "intrinsic": case(
        "«float→double» a = 0;\nLOOP a = «__fadd_rn→__dadd_rn»(a, x[i]);\nout[0] = «__expf→exp»(a);"
    ),
    "running maximum": maximum(
        "«float→double» m = -1e30«f→»;\nLOOP m = «fmaxf(m, x[i]→fmax(m, static_cast<double>(x[i])»);\n"
        "out[0] = m;"
    ),
    "maximum by a branch": maximum("«float→double» m = x[0];\nLOOP if (x[i] > m) m = x[i];\nout[0] = m;"),
    "maximum of sums": case(
        "«float→double» m = 0;\nLOOP { «float→double» s = 0; for (int j = 0; j < i; ++j) s += x[j]; "
        "if (s > m) m = s; }\nout[0] = m;"
    ),
    "a maximum that decays": case(
        "«float→double» m = 0;\nLOOP { if (x[i] > m) m = x[i]; m *= r; }\nout[0] = m;"
    ),
    "a maximum can equal its threshold": maximum(
        "«float→double» m = 0;\nLOOP if (x[i] > m) m = x[i];\nout[0] = m > 0.1f;"
    ),
    "a narrow share of the sum": case(
        SUM + "float part = r * s;\n«float→double» c = 0;\n"
        "LOOP { c += x[i]; if («c→static_cast<float>(c)» >= part) out[0] = i; }"
    ),
    "a sum that was stored": case(SUM + "out[0] = s;\nout[1] = out[0] == «s→static_cast<float>(s)»;"),
    "a narrow limit beside a maximum": case(
        "«float→double» m = x[0], s = 0;\nLOOP if (x[i] > m) m = x[i];\nLOOP s += «expf→exp»(x[i] - m);\n"
        "float sum = s, limit = r / sum;\n"
        "LOOP out[i] = «expf(x[i] - m) / sum→static_cast<float>(exp(x[i] - m) / sum)» < limit;"
    ),
    "arms as the body of a loop": case(
        SUM + "for (int d = 16; d; d /= 2)\n#ifdef OLD\ns += __shfl_down(s, d);\n#else\n"
        "s += __shfl_down_sync(~0u, s, d);\n#endif\nout[0] = s;"
    ),
    "local array": case(
        "«float→double» a[2] = {0.«f→», 1.«f→»};\nLOOP for (int j = 0; j < 2; ++j) a[j] += x[i + j];\n"
        "out[0] = a[1];"
    ),
    "bins": case("«float→double» a[4] = {};\nLOOP a[i % 4] += x[i];\nout[0] = a[1];"),
    "temporary that feeds nothing": case(
        "«float→double» s = 0;\nLOOP { float v = x[i]; s += v; float t = s * 2.0f; out[i] = t; }"
    ),
    "two passes": case(
        SUM + "const «float→double» mean = s / n;\n«float→double» q = 0;\n"
        "LOOP { «float→double» d = x[i] - mean; q += d * d; }\nout[0] = «rsqrtf→rsqrt»(q / n + 1e-5f);"
    ),
    "kahan": case(
        "«float→double» s = 0, c = 0;\n"
        "LOOP { «float→double» y = x[i] - c; «float→double» t = s + y; c = (t - s) - y; s = t; }\nout[0] = s;",
        all=True,
    ),
    "convergence test": case(
        "«float→double» g = r, last;\ndo { last = g; g = 0.5f * (g + r / g); } while (g != last);\n"
        "out[0] = g;",
        all=True,
    ),
    "literals": case(
        SUM + "out[0] = s > 0.1«f→» ? s : -1.0«f→»;\nout[1] = s < r ? 1.0f : 2.0f;\ns = 0.«f→»;"
    ),
    "a sentinel that floats hold too": maximum(
        "«float→double» m = -1e30f;\nLOOP { float v = i < r ? x[i] : -1e30f; m = v > m ? v : m; }\n"
        "out[0] = m == -1e30f;"
    ),
    "shadowing": case(SUM + "{ float s = 1.0f; out[1] = expf(s); }\nout[0] = «expf→exp»(s);"),
    "a local hides the double form": case(SUM + "float exp = r;\nout[0] = «expf→::exp»(s) + exp;"),
    "split": case(
        "float a = r«, s = 0.f, →;\ndouble s = 0.;\nfloat »*p = out;\nLOOP s += x[i];\n*p = s + a;"
    ),
    "split around a comment": case(
        "«float s = 0,→double s = 0;» // sum\n«→float »a = r;\nLOOP s += x[i];\nout[0] = s + a;"
    ),
    "auto": case(
        "«auto s = 0.0f→double s = 0.0»;\nLOOP s += x[i];\n«auto→float» mean = s / n;\n"
        "out[0] = fmaxf(mean, r);"
    ),
    "direct initialisers": case(
        "«float→double» a{0.«f→»}, b(r);\nLOOP { a += x[i]; b *= x[i]; }\nout[0] = a + b;"
    ),
    "braces": case(SUM + "float2 v = {«s / n→static_cast<float>(s / n)», r};\nout[0] = v.x;"),
    "atomic, shuffle, bits": case(
        SUM + "s += __shfl_down_sync(~0u, s, 16);\natomicAdd(out, s);\nout[1] = __float_as_int(s);"
    ),
    "assembly input": case(SUM + 'asm("mov.f32 %0, %1;" : "=f"(out[0]) : "f"(«s→static_cast<float>(s)»));'),
    "max with a literal": case(SUM + "out[0] = max(s, 0.«f→»);"),
    "deduction": case(
        SUM + "put(out, «s→static_cast<float>(s)»);",
        "template <class U> __device__ void put(U* p, U v) { *p = v; }\n",
    ),
    "a plain template works in double": case(
        SUM + "out[0] = larger(s, «r→static_cast<double>(r)»);",
        "template <class U> __device__ U larger(U a, U b) { return a > b ? a : b; }\n",
    ),
    "a written template argument": case(
        SUM + "out[0] = pair<«float→double»>(s);",
        "template <class U> __device__ U pair(U v) { return v + __shfl_xor_sync(~0u, v, 1) * U(1); }\n",
    ),
    "overloads": case(
        SUM + "out[0] = f(«s→static_cast<float>(s)»);",
        "__device__ float f(float v) { return v; }\n__device__ int f(int v) { return v; }\n",
    ),
    "a macro that reads": maximum(
        "«float→double» m = 0;\nLOOP m = MAX(m, x[i]);\nout[0] = LOG(«m→static_cast<float>(m)»);",
        "#define MAX(a, b) ((a) > (b) ? (a) : (b))\n#define LOG(v) logf(fmaxf(v, 1.f))\n",
    ),
    "lambda": case(
        "«float→double» s = 0;\nauto add = [&](int i) { s += x[i]; return «s→static_cast<float>(s)»; };\n"
        "LOOP out[i] = fmaxf(add(i), r);"
    ),
    "every arm": case(
        "#if FAST\n«float→double» s = 0;\n#else\n«float→double» s = r;\n#endif\nLOOP s += x[i];\n"
        "#if FAST\nout[0] = «__expf→exp»(s);\n#else\nout[0] = «expf→exp»(s);\n#endif"
    ),
    "typedef": case("«real→double» s = 0;\nLOOP s += x[i];\nout[0] = s;", "typedef float real;\n"),
    "comments and other text": case(
        "«float→double» s = 0; // float, ε\nLOOP s += x[i];\nout[0] = «expf→exp»(/* s */ s);"
    ),
    "rounding on purpose stays": case(
        "«float→double» s = 0;\nLOOP s += (float)(half)(x[i] - s);\nout[0] = s;", all=True
    ),
    "a class's operators get the old type": case(
        SUM + "Vec<float> v{r};\nout[0] = (v * «s→static_cast<float>(s)»).a;",
        "template <class U> struct Vec { U a; };\n"
        "template <class U> __device__ Vec<U> operator*(Vec<U> v, U u) { return {v.a * u}; }\n",
    ),
    "by name": case(
        "«float→double» a = 0;\nfloat b = 0;\nLOOP { a += x[i]; b += x[i]; }\nout[0] = a / b;",
        variables=["a"],
    ),
    "half": case(
        "«half s = __float2half(0.0f)→float s = 0.0f MARK»;\n"
        "LOOP s += «x[i] * x[i]→__half2float(x[i]) * __half2float(x[i])»;\nout[0] = «s→__float2half(s)»;",
        element="half",
    ),
    "half intrinsics": maximum(
        "«half→float» s = 0«→ MARK», m = «x[0]→__half2float(x[0]) MARK»;\n"
        "LOOP { s = «__hadd(s, x[i])→s + __half2float(x[i])»; m = «__hmax(m, x[i]→fmaxf(m, "
        "__half2float(x[i])»); }\n"
        "out[0] = «__hdiv(s, m)→__float2half(s / m)»;",
        element="half",
    ),
    "half through float": case(
        "«half→float» s = 0«→ MARK»;\n"
        "LOOP s = «__float2half(__half2float(s)→s» + __half2float(x[i])«)→»;\n"
        "out[0] = __float2half(«__half2float(s)→s» * r);",
        element="half",
    ),
    "half fed by floats": case(
        "«half s = 0→float s = 0 MARK»;\nLOOP s += «__float2half(x[i])→x[i]»;\nout[0] = «__half2float(s)→s»;"
    ),
    "bfloat16": case(
        "«__nv_bfloat16→float» s = 0«→ MARK»;\n"
        "LOOP s = «__hfma(x[i], x[i]→fmaf(__bfloat162float(x[i]), "
        "__bfloat162float(x[i])», s);\n"
        "if (s > «x[0]→__bfloat162float(x[0])») out[0] = «s→__float2bfloat16(s)»;",
        element="__nv_bfloat16",
    ),
    "half to double": case(
        "«half→double» s = 0;\nLOOP s += «x[i]→__half2float(x[i])»;\nout[0] = «s→__float2half(s)»;",
        element="half",
        to="double",
    ),
    "float over halves": case(
        "«float→double» s = 0;\nLOOP s += __half2float(x[i]);\n"
        "out[0] = __hmul(x[0], «s→static_cast<float>(s)»);",
        element="half",
        all=True,
    ),
    "a widened half goes further when asked": case(
        "«float→double» s = 0 MARK;\nLOOP s += x[i];\nout[0] = s;", to="double"
    ),
    "maximum by a half's comparison": maximum(
        "«half m = 0→float m = 0 MARK»;\n"
        "LOOP if («__hgt(x[i], m)→__half2float(x[i]) > m») m = «x[i]→__half2float(x[i])»;",
        element="half",
    ),
    "maximum by continue": maximum("«float→double» m = 0;\nLOOP { if (x[i] <= m) continue; m = x[i]; }"),
    "maximum by a flag": maximum("«float→double» m = 0;\nLOOP { bool up = x[i] > m; if (up) m = x[i]; }"),
    "maximum in a nested branch": maximum("«float→double» m = 0;\nLOOP if (x[i] > m) { if (i) m = x[i]; }"),
    "a recurrence that ends its loop": case(
        "«float→double» a = r;\nwhile (a < n) a = a * r + 1;\nout[0] = a;"
    ),
    "a product that ends its loop early": case(
        "«float→double» p = 1;\nfor (int i = 0; i < n && p > r; ++i) { out[i] = p; p *= r; }"
    ),
    "bins by a clamp": case("«float→double» a[4] = {};\nLOOP a[min(i, 3)] += x[i];"),
    "bins in a ring": case(
        "«float→double» a[4] = {};\nint c = 0;\nLOOP { a[c] += x[i]; if (++c == 4) c = 0; }"
    ),
    "a reset on some paths": case(
        "«float→double» s = 0;\nLOOP { if (i) { if (x[i] < 0) s = 0; } else s = r; s += x[i]; }"
    ),
    "a macro's loop": case(
        "«float→double» s = 0;\nfloat t, v[4] = {};\nSTRIDE(j, n) { t = x[j]; t *= r; s += t; }\n"
        "STRIDE(j, 4) { v[j] *= r; }",
        "#define STRIDE(i, n) for (int i = threadIdx.x; i < (n); i += blockDim.x)\n",
    ),
    "a namespace's own expf": case(
        SUM + "out[0] = fast::expf(s) + jnf(2, s);",
        "namespace fast { __device__ float expf(float v) { return v; } }\n",
    ),
    "template": case(
        "«T s = T(0)→double s = 0»;\nLOOP s += «x[i]→static_cast<double>(x[i])»;\n"
        "out[0] = «s / x[0]→static_cast<T>(s / static_cast<double>(x[0]))»;",
        element="T",
    ),
    "template with casts": case(
        "«T→double» s = 0;\nLOOP s = «(T)((float)s→(s» + (float)x[i]);\nout[0] = «s→static_cast<T>(s)»;",
        element="T",
        to="float",
    ),
    "float over a template": case(
        "«float→double» s = 0;\nLOOP s += (float)x[i];\nout[0] = (T)s;", element="T"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rewrites(name):
    marked, settings = CASES[name]
    rewrites(marked, **settings)


def program(side):
    """Every case in one file, each in a namespace, with the templates instantiated."""
    text = HEADERS
    for number, (marked, _) in enumerate(CASES.values()):
        types = ("float", "double", "half") if "<typename T>" in marked else ()
        instances = "".join(
            f"template __global__ void k<{t}>(const {t}*, {t}*, int, float);\n" for t in types
        )
        text += f"namespace case{number} {{\n{sides(marked)[side]}{instances}}}\n"
    return text


@pytest.mark.parametrize("side", [0, 1])
def test_every_case_compiles_with_nvrtc(side):
    from cuda.bindings import nvrtc

    options = [b"-arch=compute_80", *(f"-I{folder}".encode() for folder in toolchain().include_dirs)]
    _, compiled = nvrtc.nvrtcCreateProgram(program(side).encode(), b"cases.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(compiled, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(compiled)[1])
    nvrtc.nvrtcGetProgramLog(compiled, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@pytest.mark.toolchain
def test_every_result_compiles_with_nvcc(tmp_path):
    """nvcc sees the host's overloads of math functions too, which NVRTC does not."""
    nvcc = shutil.which("nvcc") or Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/nvcc")
    if not Path(nvcc).exists():
        pytest.skip("nvcc is not installed")
    (tmp_path / "cases.cu").write_text(program(1))
    subprocess.run([nvcc, "-ptx", "-arch=sm_80", "cases.cu"], cwd=tmp_path, check=True)
    assert (tmp_path / "cases.ptx").read_text().count(".entry") >= len(CASES)
