"""How a cluster is named."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from podrace.config.values import untyped

LOCAL = "local"


def split_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\da-fA-F:]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    if match is None or not 0 < int(match[3]) < 2**16:
        raise ValueError("must be HOST:PORT")
    return match[1] or match[2], int(match[3])


def _checked(value: Any) -> str | None:
    value = untyped(value)
    if value is None or isinstance(value, bool) or value == LOCAL:
        return LOCAL if value else None
    try:
        split_address(str(value))
    except ValueError:
        raise ValueError(f"must be {LOCAL}, or the HOST:PORT of a Ray cluster's head") from None
    return str(value)


ClusterText = Annotated[str | None, BeforeValidator(_checked)]
