import ast
from collections.abc import Iterator
from typing import Any

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def run(args: dict[str, Any], dsh: Any) -> str:
    if ("path" in args) == ("text" in args):
        raise ValueError("Give either path or text.")
    source = args["text"] if "text" in args else dsh.read_file(args["path"])
    tree = ast.parse(source.removeprefix("\ufeff"), args.get("path", "text"))
    return "\n".join(outline(tree, depth=0)) or "No classes or functions."


def outline(parent: ast.AST, depth: int) -> Iterator[str]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            summary = (ast.get_docstring(node) or "").partition("\n")[0]
            comment = f"  # {summary}" if summary else ""
            yield f"{'  ' * depth}{node.lineno}-{node.end_lineno} {signature(node)}{comment}"
            yield from outline(node, depth + 1)
        elif not isinstance(node, ast.expr):
            # Definitions also stand under `if`, `try` and `with`.
            yield from outline(node, depth)


def signature(node: Definition) -> str:
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, [*node.bases, *node.keywords]))
        return f"class {node.name}({bases})" if bases else f"class {node.name}"
    keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    return f"{keyword} {node.name}({ast.unparse(node.args)}){result}"
