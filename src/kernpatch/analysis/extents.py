"""How large the integers of a kernel get in large but real work, where only their names are known.

An index and one run-time size pass 2^31 together. Either of them with a tile, a thread or a count of heads does not.
"""

import re

LIMIT = 2**31
STRIDE = 2**25
EXTENT = 2**20  # rows, columns, tokens, blocks of a grid
SIDE = 40_000  # of an image
SEQUENCES = 2**12  # in one batch, where each has a length of its own
FEW = 2**7  # heads, experts, dimensions
TILE = 2**6  # a thread's place in its block, and a compile-time constant of unknown value
LONG_ROW = 2**12  # a constant this large is the length of a row, not of a tile

_FEW = re.compile(
    r"(?:^|_)(?:n|num)?_?(?:kv_?|q_?)?(?:heads?|experts?|warps?|lanes?|splits?|top_?k|n_?dims?|num_dims)"
    r"(?:_(?:ids?|idx|index|range|num|count|val|q|k|v|kv))?$|^(?:warp|vec|tile|block|kernel|filter)_size$|_per_(?:thread|warp)$"
    r"|(?:tokens?|token_count|experts|heads)_per_[a-z]|(?:rope|rotary|rot)_?dims?$|^(?:world|ep|tp)_size$|^d_?state$|^nh$|^gqa_"
    r"|(?<!thread)(?<!block)(?<!global)(?<!lora)_rank(?:_id)?$|^rank(?:_id)?$"
)
_HEADS = re.compile(r"(?:^|_)n?heads?$|^nh$")
_HEAD_SIZE = re.compile(r"(?:^|_)head_?(?:dim|size)(?:_[a-z]{1,3})?$")
_SIDE = re.compile(
    r"(?:^|_)(?:width|height|pitch|w|h)$|^[ip]?[xy](?:id|_idx)?$|(?:^|_)(?:[hw]_(?:in|out)|(?:in|out)_[hw])(?:_|$)"
)
_TILE = re.compile(r"(?i:block|tile|chunk|warp|thread|group_size|group_m|split|unroll|vec)|\A[BT][A-Z]?\d?\Z")
_ROW = re.compile(r"(?i)dim|hidden|cols|channels|head_?size|width")
_STEPS = re.compile(r"(?:^|::)(?:NUM_|N_|kNum|Num)|^[12]?\d[uU]?$|^3[0-2][uU]?$")
_TOKENS = re.compile(r"(?:^|_)(?:tokens|token_count|seq_?len\w*|batch_size)$")
_BATCH = re.compile(r"(?:^|_)(?:batch|request|req|seq)(?:_?(?:id|idx|index))?$")
_LENGTHS = re.compile(r"(?:^|_)(?:(?:seq|kv|context)_?len(?:gth)?s?|cu_seq\w*|(?:q|qo|kv)_indptr)(?:_|$)")
_IDS = re.compile(r"(?:^|_)(?:ids|idx|index|indexs|indexes|indices)(?:_ptr)?$")
_BESIDE = re.compile(
    r"(?:^|_)(?:scales?|scaling|sf|q?zeros|biases|cos|sin|freqs|lse|rstd|(?:page|block)_(?:tables?|list))(?:_|$)"
)
_WEIGHTS = re.compile(r"(?:^|_)q?(?:w|weights?)(?:_|$)")
_PROCESSORS = re.compile(r"(?:^|_)(?:sms|num_?sm|(?:sm|multi_?processor)_count)$")
CONSTANT_NAME = re.compile(r"[A-Z][A-Z\d_]+|k[A-Z]\w*|warpSize")  # one capital may be a size, as `N`
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")


def by_name(name: str) -> int:
    """The size that a run-time value of this name is taken to reach."""
    words = _words(name)
    if "stride" in words:
        return STRIDE
    if re.search(r"per_(head|expert|split)|off", words) and not _SIDE.search(words):
        return EXTENT
    if _HEAD_SIZE.search(words):
        return LONG_ROW
    return FEW if _FEW.search(words) else SIDE if _SIDE.search(words) else EXTENT


def counts_tokens(size: str) -> bool:
    """Whether it is named like a number of tokens or sequences, which no type makes reach 2^31."""
    return _TOKENS.search(_words(size)) is not None


def numbers_tokens(index: str, size: str) -> bool:
    """Whether their product is the number of a token, as `batch * seq_len` is, and not yet an offset."""
    return numbers_sequences(index) and counts_tokens(size)


def numbers_sequences(index: str) -> bool:
    return _BATCH.search(_words(index)) is not None


def counts_heads(size: str) -> bool:
    return _HEADS.search(_words(size)) is not None


def counts_processors(name: str) -> bool:
    return _PROCESSORS.search(_words(name)) is not None


def holds_lengths(table: str) -> bool:
    """Whether it is named like the lengths or the starts of the sequences in a batch."""
    return _LENGTHS.search(_words(table)) is not None


def holds_ids(buffer: str) -> bool:
    return _IDS.search(_words(buffer)) is not None


def holds_weights(buffer: str) -> bool:
    return _WEIGHTS.search(_words(buffer)) is not None


def is_side_table(buffer: str) -> bool:
    """Whether it is named like what a whole row or group of the data shares: scales, statistics, angles, pages."""
    return _BESIDE.search(_words(buffer)) is not None


def _words(name: str) -> str:
    """The last name in `params.maxSeqLen`, as `max_seq_len`."""
    return _HUMP.sub("_", re.split(r"\.|->", name)[-1]).lower().rstrip("_")


def divides_a_tile(constant: str) -> bool:
    """Whether it reads like one level of a tiling: a small literal, or a number of warps or fragments."""
    return (is_tile(constant) or _STEPS.search(constant) is not None) and not is_row_length(constant)


def is_tile(constant: str) -> bool:
    """Whether a compile-time constant is named like the share of a block or a thread."""
    return _TILE.search(constant) is not None and "stride" not in constant.lower()


def is_row_length(constant: str) -> bool:
    """Whether it is named like a size of the data."""
    return _ROW.search(constant) is not None and not is_tile(constant)
