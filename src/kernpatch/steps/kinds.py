"""The node kinds that a recipe may name."""

from kernpatch.model.errors import did_you_mean
from kernpatch.model.source import Language
from kernpatch.pattern.errors import PatternError

_ADDED = {"cuda": {"macro_body", "attribute_macro", "preproc_arm"}, "rust": set[str]()}
# ast-grep's names for Python, so that its rules carry over.
_PYTHON = {
    "identifier": "Name",
    "string": "SimpleString FormattedString",
    "binary_operator": "BinaryOperation",
    "boolean_operator": "BooleanOperation",
    "unary_operator": "UnaryOperation",
    "comparison_operator": "Comparison",
    "conditional_expression": "IfExp",
    "parenthesized_expression": "Parenthesized",
    "function_definition": "FunctionDef",
    "class_definition": "ClassDef",
    "dictionary": "Dict",
    "list_comprehension": "ListComp",
    "generator_expression": "GeneratorExp",
    "assignment": "Assign AnnAssign",
    "augmented_assignment": "AugAssign",
    "import_from_statement": "ImportFrom",
}


def node_kinds(language: Language, name: str) -> set[str]:
    """The kinds that `name` stands for. Raises `PatternError` if no node has it."""
    known = _python_kinds() if language == "python" else _grammar_kinds(language)
    if name in known:
        return {name}
    if language == "python":
        kinds = _PYTHON.get(name, name.removesuffix("_statement").capitalize()).split()
        if kinds and known.issuperset(kinds):
            return set(kinds)
    hint = did_you_mean(name, known) or "; `kernpatch tree FILE` shows the kinds"
    if name.startswith("preproc"):
        hint = "; directives are not in the tree, and the body of a `#define` is a `macro_body`"
    raise PatternError(f"no {language} node has the kind `{name}`{hint}")


def _grammar_kinds(language: Language) -> set[str]:
    from kernpatch.syntax.treesitter import grammar

    rules = grammar(language)
    named = (
        i
        for i in range(rules.node_kind_count)
        if rules.node_kind_is_named(i) and rules.node_kind_is_visible(i)
    )
    kinds = (rules.node_kind_for_id(i) or "" for i in named)
    return {kind for kind in kinds if not kind.startswith("preproc") and "comment" not in kind} | _ADDED[
        language
    ]


def _python_kinds() -> set[str]:
    import libcst

    classes = (value for value in vars(libcst).values() if isinstance(value, type))
    kinds = {value.__name__ for value in classes if issubclass(value, libcst.CSTNode)}
    return {kind for kind in kinds if not kind.startswith(("Base", "CST"))} | {"Parenthesized"}
