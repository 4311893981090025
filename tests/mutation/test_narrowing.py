import pytest

from kernpatch.validate.compile.narrowing import narrowed


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("size_t at = row * cols;", "int at = cols * row;", "`at` is narrowed from 64 to 32 bits"),
        ("void k(const std::int64_t n) {", "void k(const unsigned int n) {", "`n` is narrowed from 64 to 32"),
        ("typedef long long index;", "typedef short index;", "`index` is narrowed from 64 to 16"),
        ("using index = int64_t;", "using index = int;", "narrower integers"),
        ("y = x[(size_t)row * cols];", "y = x[row * cols];", "narrower integers"),
        ("y = x[static_cast<int64_t>(row) * cols];", "y = x[row * cols];", "narrower integers"),
        ("y = x[row * 4096ull];", "y = x[row * 4096];", "narrower integers"),
        ("y = x[row];", "y = x[(short)row];", "narrower integers"),
        ("gather<long>", "gather<int>", "narrower integers"),
    ],
)
def test_a_narrowing_is_named_and_its_reverse_is_none(before, after, said):
    assert said in narrowed(before, after)
    assert narrowed(after, before) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("long at = 0;", "int64_t at = 0;"),
        ("int i = 0;\nlong i = 1;", "long i = 1;\nint i = 0;"),
        ("long i = 0;", "long i = 0;\nfor (int i = 0; i < 4; ++i) {"),
        ("y = x[(long)row];", "y = x[static_cast<long>(row)];"),
    ],
)
def test_near_misses(before, after):
    assert narrowed(before, after) is None
