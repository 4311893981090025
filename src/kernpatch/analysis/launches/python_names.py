"""Globals, functions and attributes of Python modules, followed through imports."""

from kernpatch.analysis.host.cupy import MAKERS
from kernpatch.analysis.host.imports import defined_in
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.python import PythonFlow, summarize
from kernpatch.analysis.launches.terms import NEVER, Summary, Term, bare
from kernpatch.analysis.launches.wrappers import configured
from kernpatch.analysis.scalars import scalar_bytes
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_SMALL_MODULE = 30_000  # bytes; a larger one is parsed only if it makes kernels


class PythonNames(Names):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._modules: dict[Document, Summary] = {}

    def summarize(self, function: Function) -> Summary:
        return summarize(function, self.project.index(configured))

    def module(self, document: Document) -> Summary:
        if document not in self._modules:
            flow = PythonFlow(None, self.project.index(configured))
            flow.sequence(document.roots[:1])
            self._modules[document] = flow.finish(NEVER)
        return self._modules[document]

    def scopes(self, document: Document, *words: str) -> list[Summary]:
        return [self.module(document), *super().scopes(document, *words)]

    def _home(self, use: Node) -> tuple[Document, str] | None:
        """The module that defines an imported name, if it is in the project, and the name there."""
        found = defined_in(self.project, use)
        return found[0] if len(found) == 1 else None

    def constant(self, name: Term) -> Term | None:
        if name.node is None:
            return None
        document, word = self._home(name.node) or (name.node.document, name.data)
        for node in name.node.ancestors():  # it may be a variable of an outer function
            outer = node.document.function_of(node) if node.kind == "FunctionDef" else None
            if outer and name.data in self.summary(outer).variables:
                return self.summary(outer).variables[name.data]
        rebound = any(word in (n.text for n in node.find("Name")) for node in document.find("Global"))
        return None if rebound else self.module(document).variables.get(word)

    def callee(self, call: Term) -> Summary | None:
        use = call.node.children[0] if call.node else None
        if use is None:
            return None
        on_self = call.op == "method" and bare(call.args[0]).spelling is not None
        if on_self:
            document, name = use.document, f"{bare(call.args[0]).spelling}.{call.data}"
        else:
            document, name = self._home(use) or (use.document, use.text)
        is_costly = document is not use.document and len(document.source.data) > _SMALL_MODULE
        if is_costly and not any(document.find_words(word) for word in (*MAKERS, "get_function")):
            return None
        found = [function for function in document.functions if function.qualified == name]
        return self.summary(found[0]) if len(found) == 1 else None

    def stored(self, field: Term) -> list[Term]:
        if field.op != "field" or field.node is None:
            return []
        if home := self._home(field.node):
            value = self.module(home[0]).variables.get(home[1])
            return [value] if value else []
        holder = bare(field.args[0]).spelling
        stores = [
            (struct, value)
            for scope in self.scopes(field.node.document, str(field.data))
            for struct, name, value in scope.stores
            if name == field.data and holder in (None, struct) and bare(value).data != "None"
        ]
        return [value for _, value in stores] if len({struct for struct, _ in stores}) == 1 else []

    def size_of(self, named: Term) -> int | None:
        return scalar_bytes(named.data)
