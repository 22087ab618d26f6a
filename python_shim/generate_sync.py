"""Write the synchronous client from the asynchronous one, which is its only source.

The syntax tree loses `async` and `await`, and each name becomes its twin's: `AsyncStore` becomes `Store`. What
must differ by more than that is a pair of functions in `twins.py`. The tree is a concrete one, so comments stay.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import libcst as cst
from libcst import matchers

CLIENT = Path(__file__).resolve().parent / "everwas/client"
HEADER = "# Generated from ../asynchronous by `make generate`; do not edit.\n"

_MARK = re.compile(r"Async(?=[A-Z])|(?:^|(?<=^_))async_")
_IRREGULAR = {
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__anext__": "__next__",
    "aclose": "close",
    "anext": "next",
    "asynccontextmanager": "contextmanager",
    "asynchronous": "synchronous",
    "enter_async_context": "enter_context",
}


class _Synchronous(cst.CSTTransformer):
    def __init__(self) -> None:
        self._annotations_open = 0

    def visit_Annotation(self, node: cst.Annotation) -> None:
        self._annotations_open += 1

    def leave_Annotation(self, original_node: cst.Annotation, updated_node: cst.Annotation) -> cst.Annotation:
        self._annotations_open -= 1
        return updated_node

    def leave_Asynchronous(self, original_node: cst.Asynchronous, updated_node: cst.Asynchronous) -> cst.Asynchronous:
        return cst.RemoveFromParent()  # type: ignore[return-value]

    def leave_Await(self, original_node: cst.Await, updated_node: cst.Await) -> cst.BaseExpression:
        return updated_node.expression

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        name = updated_node.value
        return updated_node.with_changes(value=_IRREGULAR.get(name) or _MARK.sub("", name))

    def leave_SimpleString(self, original_node: cst.SimpleString, updated_node: cst.SimpleString) -> cst.SimpleString:
        """A quoted annotation is code too. Any other text stays as it is."""
        code = updated_node.raw_value
        if not (self._annotations_open and _MARK.search(code)):
            return updated_node
        return cst.SimpleString(f'"{cst.parse_module(code).visit(self).code}"')

    def leave_Subscript(self, original_node: cst.Subscript, updated_node: cst.Subscript) -> cst.BaseExpression:
        if matchers.matches(original_node.value, matchers.Name("Coroutine")):
            return cst.ensure_type(updated_node.slice[-1].slice, cst.Index).value
        if matchers.matches(original_node.value, matchers.Name("AsyncGenerator")):
            returned = cst.SubscriptElement(cst.Index(cst.Name("None")))
            return updated_node.with_changes(slice=[*updated_node.slice, returned])
        return updated_node

    def leave_BinaryOperation(
        self, original_node: cst.BinaryOperation, updated_node: cst.BinaryOperation
    ) -> cst.BaseExpression:
        """`Iterable[str] | AsyncIterable[str]` has become the same type twice."""
        is_repeat = self._annotations_open and updated_node.left.deep_equals(updated_node.right)
        return updated_node.left if is_repeat else updated_node


def synchronous(source: str) -> str:
    text = cst.parse_module(source).visit(_Synchronous()).code
    for tidying in (["check", "--fix-only", "--select=I,F401,F811"], ["format"]):
        command = [sys.executable, "-m", "ruff", *tidying, "--quiet", f"--stdin-filename={CLIENT / 'generated.py'}"]
        text = subprocess.check_output(command, input=text, encoding="utf-8")
    return HEADER + text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    sources = {source.name: source for source in CLIENT.glob("asynchronous/*.py")}
    for name in sources.keys() | {path.name for path in CLIENT.glob("synchronous/*.py")}:
        path = CLIENT / "synchronous" / name
        text = synchronous(sources[name].read_text(encoding="utf-8")) if name in sources else None
        if text == (path.read_text(encoding="utf-8") if path.exists() else None):
            continue
        if check:
            sys.exit(f"{path} is stale; run: make generate")
        elif text is None:
            path.unlink()
        else:
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
