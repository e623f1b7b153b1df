"""Reads YAML into plain data with its scalars still as text, and remembers each key's line."""

import codecs
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from podrace.config.values import Plain
from podrace.core.errors import InputError, format_bytes, suggest

MAX_BYTES = 1_000_000
MAX_NODES = 20_000
"""Counted after aliases are expanded, which is what stops an alias bomb."""
MAX_DEPTH = 32

Key = tuple[str | int, ...]

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
TUPLE_TAG = "!tuple"
_YAML_TAG = "tag:yaml.org,2002:"


class Document(NamedTuple):
    data: Any
    lines: dict[Key, int]


def read_file(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        siblings = (sibling.name for sibling in path.parent.glob("*.y*ml"))
        raise InputError(f"There is no file {path}.{suggest(path.name, siblings)}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {format_bytes(MAX_BYTES)}, too big for a config.")
    return read_text(_decode(raw, path), str(path))


def _decode(raw: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if raw.startswith(mark)), None)
    if encoding is None and 0 in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    for attempt in [encoding] if encoding else ["utf-8-sig", "cp1252"]:
        try:
            return raw.decode(attempt)
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.")


def read_text(text: str, source: str) -> Document:
    reader = _Reader(source)
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # As pasted from a web page.
    try:
        root = yaml.compose(text, _Composer)
        return Document(None if root is None else reader.read(root, ()), reader.lines)
    except _TooBig as error:
        raise InputError(f"{source} is refused: {error}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem = "YAML does not allow a tab here. Use spaces"
        elif "'`'" in problem:
            problem = "remove the ``` lines, which are Markdown and not YAML"
        raise InputError(f"{source}, line {line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{source}, line {line}: remove the control character.") from None


class _TooBig(Exception):
    pass


def _check_size(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES:
        raise _TooBig(f"it expands to more than {MAX_NODES:,} values")
    if depth > MAX_DEPTH:
        raise _TooBig(f"it nests more than {MAX_DEPTH} levels deep")


class _Composer(yaml.SafeLoader):
    """Gives up on a huge or deep document before the slow parser has seen all of it."""

    nodes = depth = 0

    def scan_to_next_token(self) -> None:
        """Also skip the tabs that YAML allows and PyYAML does not: those that indent nothing."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            width = 1
            while self.peek(width) in " \t":
                width += 1
            indents = not self.buffer[self.pointer - self.column : self.pointer].strip()
            if indents and not self.flow_level and self.peek(width) not in "#\r\n\0":
                return
            self.forward(width)
            super().scan_to_next_token()

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        self.depth += 1
        _check_size(self.nodes, self.depth)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.lines: dict[Key, int] = {}
        self.nodes = 0

    def read(self, node: yaml.Node, key: Key, depth: int = 0) -> Any:
        self.nodes += 1
        _check_size(self.nodes, depth)
        is_tuple = node.tag == TUPLE_TAG
        if not (is_tuple or node.tag.startswith(_YAML_TAG)) or "python/" in node.tag:
            raise self._error(node, f"the tag {node.tag} is not supported")
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[(*key, index)] = item.start_mark.line + 1
            items = [self.read(item, (*key, i), depth + 1) for i, item in enumerate(node.value)]
            return tuple(items) if is_tuple else items
        if node.tag == _YAML_TAG + "null":
            return None
        quoted = isinstance(node, yaml.ScalarNode) and node.style is not None
        return node.value if quoted else Plain(node.value)

    def _read_mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise self._error(name_node, "a key must be plain text")
            if name_node.tag == _YAML_TAG + "merge":
                merged = self.read(value_node, key, depth + 1)
                for mapping in merged if isinstance(merged, list) else [merged]:
                    if not isinstance(mapping, dict):
                        raise self._error(name_node, "<< must be followed by a mapping")
                    inherited = mapping | inherited
                continue
            name = name_node.value if name_node.style else Plain(name_node.value)
            if name in own:
                first = self.lines[(*key, name)]
                raise self._error(name_node, f"{name!r} is already set on line {first}")
            self.lines[(*key, name)] = name_node.start_mark.line + 1
            own[name] = self.read(value_node, (*key, name), depth + 1)
        return inherited | own

    def _error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.source}, line {node.start_mark.line + 1}: {problem}.")
