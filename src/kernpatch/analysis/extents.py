"""How large the integers of a kernel get in large but real work, where only their names are known.

An index and one run-time size pass 2^31 together. Either of them with a tile, a thread or a count of heads does not.
"""

import re

LIMIT = 2**31
STRIDE = 2**25
EXTENT = 2**20  # rows, columns, tokens, blocks of a grid
SIDE = 2**15  # of an image
FEW = 2**7  # heads, experts, dimensions
TILE = 2**6  # a thread's place in its block, and a compile-time constant of unknown value
LONG_ROW = 2**12  # a constant this large is the length of a row, not of a tile

_FEW = re.compile(
    r"(?:^|_)(?:n|num)?_?(?:kv_?|q_?)?(?:heads?|experts?|warps?|lanes?|splits?|top_?k|n_?dims?|num_dims)"
    r"(?:_(?:id|idx|index|num|count|q|k|v|kv))?$|^(?:warp|vec|tile|block|kernel|filter)_size$|_per_(?:thread|warp)$"
)
_SIDE = re.compile(r"(?:^|_)(?:width|height|pitch|w|h)$|^[ip]?y(?:id|_idx)?$")
_TILE = re.compile(r"(?i:block|tile|chunk|warp|thread|group_size|group_m|split|unroll|vec)|\A[BT][A-Z]?\d?\Z")
_ROW = re.compile(r"(?i)dim|hidden|cols|channels|head_?size|width")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def by_name(name: str) -> int:
    """The size that a run-time value of this name is taken to reach."""
    words = _HUMP.sub("_", name).lower().rstrip("_")
    if "stride" in words:
        return STRIDE
    if re.search(r"per_(head|expert|split)|off", words):
        return EXTENT
    return FEW if _FEW.search(words) else SIDE if _SIDE.search(words) else EXTENT


def is_tile(constant: str) -> bool:
    """Whether a compile-time constant is named like the share of a block or a thread."""
    return _TILE.search(constant) is not None and "stride" not in constant.lower()


def is_row_length(constant: str) -> bool:
    """Whether it is named like a size of the data."""
    return _ROW.search(constant) is not None and not is_tile(constant)
