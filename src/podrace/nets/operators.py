"""Marks the few functions that an export should see as one standard operator.

JAX breaks a softmax or a pooling into many small primitives. For an export, that gives a poor
graph, or operators that Unity's own models do not use. So inside `operators_kept_whole`, a marked
function traces as the single primitive `OPERATOR`. Everywhere else it is an ordinary call.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec

import jax
from jax.extend.core import Primitive
from jaxtyping import Array

_Params = ParamSpec("_Params")
_kept_whole = ContextVar("operators_kept_whole", default=False)

OPERATOR = Primitive("podrace_operator")
"""Its parameters are the marked `function` and that function's keyword arguments."""


def standard_operator(function: Callable[_Params, Array]) -> Callable[_Params, Array]:
    """Mark a function that has a rule of its own in `podrace.export.operators`.

    It must take arrays by position, and hashable options by keyword.
    """

    @functools.wraps(function)
    def marked(*arrays: _Params.args, **options: _Params.kwargs) -> Array:
        if _kept_whole.get():
            return OPERATOR.bind(*arrays, function=marked, **options)
        return function(*arrays, **options)

    return marked


@contextlib.contextmanager
def operators_kept_whole(enabled: bool = True) -> Iterator[None]:
    token = _kept_whole.set(enabled)
    try:
        yield
    finally:
        _kept_whole.reset(token)


def _result_shape(*arrays: Any, function: Callable[..., Array], **options: Any) -> Any:
    with operators_kept_whole(False):
        result = jax.eval_shape(functools.partial(function, **options), *arrays)
    return jax.core.ShapedArray(result.shape, result.dtype)


OPERATOR.def_abstract_eval(_result_shape)
