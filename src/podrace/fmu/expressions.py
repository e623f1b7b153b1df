"""Arithmetic on an FMU's variables, such as `-abs(e) - 0.1 * u**2`. simpleeval computes it.

A variable's name may look like an attribute, an index or a call, as `bus.x[1]` and `der(h)` do. So
each is first replaced by a plain name. Only numbers, operators and the listed functions remain.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from simpleeval import SimpleEval

from podrace.core.errors import suggest

_MAX_DEPTH = 100
_MAX_ARGUMENTS = 10_000
_CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # Unlike `**`, it never gives a complex number or a huge integer.
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OF_ONE_NUMBER = "sqrt exp log log10 sin cos tan asin acos atan tanh floor ceil"
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    **{name: (getattr(math, name), 1) for name in _OF_ONE_NUMBER.split()},
    "abs": (abs, 1),
    "sign": (lambda value: (value > 0) - (value < 0), 1),
    "atan2": (math.atan2, 2),
    "clip": (lambda value, low, high: min(max(value, low), high), 3),
    "min": (lambda *values: min(values), None),
    "max": (lambda *values: max(values), None),
    "sum": (lambda *values: sum(values), None),
    "mean": (lambda *values: sum(values) / len(values), None),
    "norm": (math.hypot, None),
}
"""Each function, and how many arguments it takes. Those that take any number take arrays too."""
_SYNTAX = (
    "Write ** for a power, and `and`, `or`, `not` and != for logic. Put a name in quotes if it has "
    "spaces or signs in it, or is a word of Python's such as `in`."
)

ElementsOf = Callable[[str], Sequence[str] | None]
"""Gives the names of a variable's elements, or None if there is no such variable."""


class ExpressionError(ValueError):
    """An expression cannot be read, or has no value."""


class UnknownName(ExpressionError):
    """Its text is the name, which belongs to no variable."""


class Expression(NamedTuple):
    """An expression that has been checked."""

    text: str
    names: tuple[str, ...]
    """The scalars that it reads."""
    tree: ast.expr

    def bind(self, indices: Mapping[str, int]) -> Callable[[Sequence[float]], float]:
        """Return a function of a list of values, in which each name has one of these `indices`."""
        functions = {name: function for name, (function, _) in _FUNCTIONS.items()}
        evaluator = SimpleEval(operators=_OPERATORS, functions=functions, names={})
        slots = [(_slot(number), indices[name]) for number, name in enumerate(self.names)]

        def evaluate(values: Sequence[float]) -> float:
            evaluator.names = {slot: values[index] for slot, index in slots}
            try:
                return float(evaluator.eval(self.text, self.tree))
            except (ArithmeticError, ValueError) as error:
                known = [f"{name} = {values[indices[name]]:g}" for name in self.names[:10]]
                raise ExpressionError(
                    f"{self.text!r} has no value ({', '.join([str(error), *known])})."
                ) from None

        return evaluate


def parse_expression(text: str, elements_of: ElementsOf) -> Expression:
    """Check an expression, or raise ExpressionError. A variable's name alone needs no quotes."""
    source = repr(text) if elements_of(text) else " ".join(text.splitlines()).strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ExpressionError(
            f"{text!r} is neither a variable nor an expression. {_SYNTAX}"
        ) from None
    rewriter = _Rewriter(source, elements_of)
    rewritten = rewriter.rewrite(tree, depth=0)
    return Expression(text, tuple(rewriter.slots), rewritten)


def _slot(number: int) -> str:
    return f"v{number}"


class _Rewriter:
    """Copies a syntax tree, with a slot for each variable. It refuses all but arithmetic."""

    def __init__(self, source: str, elements_of: ElementsOf) -> None:
        self._source = source
        self._elements_of = elements_of
        self.slots: dict[str, str] = {}

    def rewrite(self, node: ast.expr, depth: int) -> ast.expr:
        def inner(child: ast.expr) -> ast.expr:
            return self.rewrite(child, depth + 1)

        if depth > _MAX_DEPTH:
            raise ExpressionError(
                f"it is more than {_MAX_DEPTH} operations deep. Use a function: file.py:name."
            )
        if elements := self._elements(node):
            if len(elements) > 1:
                raise ExpressionError(
                    f"{self._name(node)!r} is an array. Name an element, such as {elements[0]}, or "
                    "pass it to sum, mean, min, max or norm."
                )
            return self._read(elements[0])
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return ast.Constant(float(number))
            case ast.Name(id=name) if name in _CONSTANTS:
                return ast.Constant(_CONSTANTS[name])
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return ast.UnaryOp(node.op, inner(node.operand))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return ast.BinOp(inner(node.left), node.op, inner(node.right))
            case ast.BoolOp():
                return ast.BoolOp(node.op, list(map(inner, node.values)))
            case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
                return ast.Compare(inner(node.left), node.ops, list(map(inner, node.comparators)))
            case ast.IfExp():
                return ast.IfExp(inner(node.test), inner(node.body), inner(node.orelse))
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, node.args, inner)
            case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Constant(value=str()):
                raise UnknownName(self._name(node))
        raise ExpressionError(f"{self._name(node)!r} is not allowed in an expression. {_SYNTAX}")

    def _call(
        self, name: str, given: Sequence[ast.expr], rewrite: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        if name not in _FUNCTIONS:
            hint = suggest(name, _FUNCTIONS) or f" There are: {', '.join(sorted(_FUNCTIONS))}."
            raise ExpressionError(f"there is no function {name!r}.{hint}")
        count = _FUNCTIONS[name][1]
        arguments: list[ast.expr] = []
        for argument in given:
            if count is None and (elements := self._elements(argument)):
                if len(elements) > _MAX_ARGUMENTS:
                    raise ExpressionError(
                        f"{self._name(argument)!r} has more than {_MAX_ARGUMENTS:,} elements. Use "
                        "a function: file.py:name."
                    )
                arguments += map(self._read, elements)
            else:
                arguments.append(rewrite(argument))
        if not arguments or count not in (None, len(arguments)):
            needed = {None: "at least 1 argument", 1: "1 argument"}.get(count, f"{count} arguments")
            raise ExpressionError(f"{name} takes {needed}, not {len(arguments)}.")
        return ast.Call(ast.Name(name), arguments, [])

    def _elements(self, node: ast.expr) -> Sequence[str] | None:
        match node:
            case ast.Constant(value=str() as name):
                return self._elements_of(name)
            case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Call():
                name = self._name(node)
                return self._elements_of(name) or self._elements_of("".join(name.split()))
        return None

    def _name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node.value
        return ast.get_source_segment(self._source, node) or ""

    def _read(self, name: str) -> ast.expr:
        return ast.Name(self.slots.setdefault(name, _slot(len(self.slots))))
