"""Recipe, search-space and preset files."""

import re
from pathlib import Path
from typing import Any

import yaml

from e2e_eval.data.text_files import read_text
from e2e_eval.errors import UserError

MAX_BYTES = 2_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000  # With every alias expanded.
_MERGE = "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    """Safe YAML that also refuses repeated keys and runaway nesting or aliases."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}  # Values and depth below each finished node.

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} deep", mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._measure(node)
        elif node not in self._sizes:
            raise _refusal("an alias refers to itself", mark)
        values, depth = self._sizes[node]
        if values > MAX_VALUES:
            raise _refusal(f"it expands to more than {MAX_VALUES:,} values", mark)
        if self._depth + depth > MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} deep", mark)
        return node

    def _measure(self, node: yaml.Node) -> None:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [child for pair in node.value for child in pair]
        sizes = [self._sizes[child] for child in children]
        self._sizes[node] = (1 + sum(size[0] for size in sizes), 1 + max((s[1] for s in sizes), default=0))

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, IndexError, AttributeError) as error:  # "2024-13-01", "!!int x"
            raise _refusal(
                f"{str(node.value)[:40]!r} is not a valid value; quote it", node.start_mark
            ) from error


# PyYAML follows YAML 1.1, which reads 1e-3 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> Any:
    """The file's one document as plain values; None if it is empty."""
    text = read_text(path, max_bytes=MAX_BYTES)
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f":{mark.line + 1}" if mark else ""
        raise UserError(f"{path}{line}: {_explain(error)}") from error
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise UserError(f"{path}:{number}: it holds a control character. Remove it.") from error
    except (ValueError, OverflowError) as error:  # An escape such as "\U99999999".
        raise UserError(f"{path}: {error}. Put text that holds a backslash in single quotes.") from error
    if len(documents) > 1:
        raise UserError(f"{path} holds {len(documents)} documents, divided by '---'. Keep one.")
    return documents[0] if documents else None


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or "it is not valid YAML"
    if "'\\t'" in problem:
        return "YAML allows no tab here. Use spaces."
    if "alias" in (error.context or "") or "undefined alias" in problem:
        return f"{problem}. Put a pattern that starts with * in quotes."
    if "escape" in problem:
        return f"{problem}. Put text that holds a backslash in single quotes."
    started = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"{problem}{started}. Correct the file."


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
            if key.value in lines:
                raise _refusal(f"'{key.value}' is already set on line {lines[key.value]}", key.start_mark)
            lines[key.value] = key.start_mark.line + 1
