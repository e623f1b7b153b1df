"""The notation for `layout.cluster`: `local`, or the address of a Ray cluster."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from podrace.config.values import infer_types

LOCAL = "local"


def split_address(text: str) -> tuple[str, int]:
    """Return the host and the port of `HOST:PORT`. An IPv6 host is written in brackets."""
    match = re.fullmatch(r"(?:\[([\da-fA-F:]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    if match is None or not 0 < int(match[3]) < 2**16:
        raise ValueError("must be HOST:PORT")
    return match[1] or match[2], int(match[3])


def _validate_cluster(value: Any) -> str | None:
    value = infer_types(value)
    if value is None or isinstance(value, bool) or value == LOCAL:
        return LOCAL if value else None
    try:
        split_address(str(value))
    except ValueError:
        raise ValueError(f"must be {LOCAL}, or the HOST:PORT of a Ray cluster's head") from None
    return str(value)


ClusterText = Annotated[
    str | None, BeforeValidator(_validate_cluster, json_schema_input_type=str | bool | None)
]
