"""What a name that is not local stands for. Each language answers for itself, and only when it is sure."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from kernpatch.analysis.launches.terms import Fact, Summary, Term
from kernpatch.analysis.scalars import DataType
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.project import Project


class Names(ABC):
    def __init__(self, project: Project) -> None:
        self.project = project
        self._summaries: dict[Function, Summary] = {}

    def summary(self, function: Function) -> Summary:
        if function not in self._summaries:
            self._summaries[function] = self.summarize(function)
        return self._summaries[function]

    def callers(self, summary: Summary) -> Iterator[tuple[Summary, Term, tuple[Fact, ...]]]:
        """The calls that reach this function, each with the function that makes it and what holds there."""
        function = summary.function
        for document in self.may_call(function) if function else ():
            for caller in self.scopes(document, *self.call_words(function, document)) if function else ():
                for name, call, facts in caller.calls:
                    if (
                        function
                        and name == function.name
                        and caller is not summary
                        and self.reaches(call, summary)
                    ):
                        yield caller, call, facts

    def call_words(self, function: Function, document: Document) -> list[str]:
        """One of these stands in each call of the function."""
        return [function.name]

    def reaches(self, call: Term, summary: Summary) -> bool:
        return self.callee(call) is summary

    def scopes(self, document: Document, *words: str) -> list[Summary]:
        """The summaries of the code in which one of `words` stands."""
        return [self.summary(function) for function in document.functions_with(*words)]

    def may_call(self, function: Function) -> Iterable[Document]:
        return self.project.documents(function.node.document.language, function.name)

    @abstractmethod
    def summarize(self, function: Function) -> Summary: ...

    @abstractmethod
    def constant(self, name: Term) -> Term | None: ...

    @abstractmethod
    def callee(self, call: Term) -> Summary | None: ...

    def aggregate(self, call: Term) -> Term | None:
        """The record that it makes, if it gives a struct's fields in braces."""
        return None

    def stored(self, field: Term) -> list[Term]:
        """What is ever stored in this field of a struct, if that may be a kernel's handle."""
        return []

    def entries(self, key: str) -> list[Term]:
        """The handles that are put into a map under this text."""
        return []

    def field_type(self, field: Term) -> Term | None:
        """A term with the declared type of this field."""
        return None

    def result_type(self, call: Term) -> DataType | None:
        """What a call gives, though its callee is not known."""
        return None

    def size_of(self, named: Term) -> int | None:
        return None

    def data_type(self, term: Term) -> DataType | None:
        """The declared type of a variable or cast, aliases followed."""
        return term.type
