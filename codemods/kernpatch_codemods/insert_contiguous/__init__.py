"""The layout analysis behind `insert-contiguous`.

A front end (`rust`, `python`, `aten`) walks each function (`walker`) and builds one `graph` of tensor values.
The `tables` say which calls make views (`producers`) and which cannot take them (`consumers`, `rules`).
Views are evaluated on symbolic sizes and strides (`shapes`). `plan` then tries copies on the graph and
keeps the fewest that satisfy every consumer and harm nothing, and `spell` turns them into edits.
"""
