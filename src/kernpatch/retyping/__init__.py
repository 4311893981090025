"""What must change with a variable's type. `kernpatch.retype` does it all; a codemod may also use the parts.

floats        WiderFloats; operands: what meets a wider value
integers      WiderIntegers, Stuck; wrapping: arithmetic that counts on 32 bits; int64: the type's name in a file
passing       passing, Passing: what a call does with a wider argument
obstacles     Obstacles, escape, fixed_signature
declarations  redeclare, can_redeclare; casts: how conversions are written; splice: Splice
"""
