"""Reads YAML into plain data, and records the line of each key. Scalars stay text."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from podrace.config.values import PlainScalar
from podrace.core.errors import InputError, format_bytes, suggest

MAX_BYTES = 1_000_000
MAX_NODES = 20_000
"""Nodes are counted after aliases are expanded, so a small file cannot fill the memory."""
MAX_DEPTH = 32

KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to a value, such as `("network", "hidden", 0)`."""

TUPLE_TAG = "!tuple"
_YAML_TAG = "tag:yaml.org,2002:"


class Document(NamedTuple):
    """The data of a YAML text, and the line number of each key and list item."""

    data: Any
    lines: dict[KeyPath, int]


def read_file(path: Path) -> Document:
    """Read a YAML file. Any problem with it is an InputError."""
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
    """Decode UTF-8, UTF-16 or UTF-32, or else Windows-1252.

    YAML marks the Unicode encodings as JSON does (YAML 1.2, section 5.2), so JSON's function finds
    them. Statistical detectors do not suit a config, which may be too short to judge.
    """
    encoding = json.detect_encoding(raw)
    for candidate in (encoding, "cp1252") if encoding.startswith("utf-8") else (encoding,):
        with contextlib.suppress(UnicodeDecodeError):
            return raw.decode(candidate)
    raise InputError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.")


def read_text(text: str, source: str) -> Document:
    """Read YAML text. `source` names it in error messages."""
    converter = _NodeConverter(source)
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # Text from a web page often has these.
    try:
        root = yaml.compose(text, _LimitedLoader)
        return Document(None if root is None else converter.convert(root, ()), converter.lines)
    except _TooBigError as error:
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


class _TooBigError(Exception):
    """The document has too many nodes, or nests too deeply."""


def _check_size(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES:
        raise _TooBigError(f"it expands to more than {MAX_NODES:,} values")
    if depth > MAX_DEPTH:
        raise _TooBigError(f"it nests more than {MAX_DEPTH} levels deep")


class _LimitedLoader(yaml.SafeLoader):
    """A loader that stops early on a huge or deep document, because the parser is slow."""

    nodes = 0
    depth = 0

    def scan_to_next_token(self) -> None:
        """Also skip tabs that are not indentation. YAML allows them, but PyYAML does not."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            width = 1
            while self.peek(width) in " \t":
                width += 1
            is_indentation = not self.buffer[self.pointer - self.column : self.pointer].strip()
            if is_indentation and not self.flow_level and self.peek(width) not in "#\r\n\0":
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


class _NodeConverter:
    """Converts PyYAML's nodes to dicts, lists and text, and records their lines."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.lines: dict[KeyPath, int] = {}
        self.nodes = 0

    def convert(self, node: yaml.Node, key: KeyPath, depth: int = 0) -> Any:
        self.nodes += 1
        _check_size(self.nodes, depth)
        is_tuple = node.tag == TUPLE_TAG
        if not (is_tuple or node.tag.startswith(_YAML_TAG)) or "python/" in node.tag:
            raise self._error(node, f"the tag {node.tag} is not supported")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[(*key, index)] = item.start_mark.line + 1
            items = [self.convert(item, (*key, i), depth + 1) for i, item in enumerate(node.value)]
            return tuple(items) if is_tuple else items
        if node.tag == _YAML_TAG + "null":
            return None
        quoted = isinstance(node, yaml.ScalarNode) and node.style is not None
        return node.value if quoted else PlainScalar(node.value)

    def _convert_mapping(self, node: yaml.MappingNode, key: KeyPath, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise self._error(name_node, "a key must be plain text")
            if name_node.tag == _YAML_TAG + "merge":
                merged = self.convert(value_node, key, depth + 1)
                for mapping in merged if isinstance(merged, list) else [merged]:
                    if not isinstance(mapping, dict):
                        raise self._error(name_node, "<< must be followed by a mapping")
                    inherited = mapping | inherited
                continue
            name = name_node.value if name_node.style else PlainScalar(name_node.value)
            if name in explicit:
                first = self.lines[(*key, name)]
                raise self._error(name_node, f"{name!r} is already set on line {first}")
            self.lines[(*key, name)] = name_node.start_mark.line + 1
            explicit[name] = self.convert(value_node, (*key, name), depth + 1)
        return inherited | explicit

    def _error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.source}, line {node.start_mark.line + 1}: {problem}.")
