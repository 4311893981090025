"""What runs after a statement."""

from collections.abc import Iterator

from kernpatch import Node

_SEQUENCES = ("compound_statement", "case_statement", "macro_body", "labeled_statement")
_LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")


def following(node: Node) -> Iterator[Node]:
    """The statements that run after `node`, to the end of its function or macro.

    A lambda that is passed to a call, as in a dispatch macro, counts as run by that call.
    """
    breaking = False
    while node.parent is not None and node.parent.kind != "function_definition":
        parent = node.parent
        if parent.kind == "lambda_expression" and not parent.enclosing("argument_list"):
            return
        if parent.kind in ("switch_statement", *_LOOPS):
            breaking = False
        elif parent.kind in _SEQUENCES and not breaking:
            siblings = parent.children
            for sibling in siblings[siblings.index(node) + 1 :]:
                for statement in sibling.children if sibling.kind == "case_statement" else [sibling]:
                    if statement.kind in ("break_statement", "continue_statement"):
                        breaking = True
                    if breaking:
                        break
                    yield statement
                    if statement.kind in ("return_statement", "goto_statement", "throw_statement"):
                        return
        node = parent
