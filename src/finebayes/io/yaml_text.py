"""Read and write YAML in which every scalar is a string."""

import re
from typing import Any

import yaml

from finebayes.errors import FinebayesError
from finebayes.frontend.spec import format_location

MAX_NESTING = 64
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_QUOTING_HINT = "Inside [] or {}, YAML splits a formula at its commas: put the formula in quotes"
_CALL = re.compile(r"\w\(")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?")


class LocatedMapping(dict[str, Any]):
    """A mapping that records the line number of each key."""

    def __init__(self) -> None:
        self.line_numbers: dict[str, int] = {}


def parse_yaml(
    data: bytes | str, source: str, error_type: type[FinebayesError], allow_null: bool = False
) -> Any:
    """Parse a single YAML document into strings, lists and `LocatedMapping`s. Empty input gives "".

    Parameters
    ----------
    source
        The file name to show in error messages.
    error_type
        The exception to raise for invalid YAML, aliases, tags and duplicate keys.
    allow_null
        If True, an unquoted `null` or an empty value becomes None.
    """
    try:
        return _build_document(_LOADER(data), allow_null)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        problem = f"{error.problem}."
        if type(error) is not _UnsupportedYamlError:
            text = data if isinstance(data, str) else data.decode(errors="replace")
            mark = error.context_mark or error.problem_mark
            excerpt = "".join(text.splitlines()[mark.line : mark.line + 1] if mark else ())
            problem = (
                f"This is not valid YAML: {error.problem}, at or after {excerpt[:80]!r}. Indent with "
                "spaces, close all brackets, and quote text that starts with a symbol or contains a colon "
                "or a comma."
            )
        raise error_type(format_location(source, line) + problem) from None
    except (yaml.YAMLError, UnicodeError) as error:
        reason = getattr(error, "reason", error)
        raise error_type(
            f"{format_location(source)}The file is not UTF-8 text ({reason}). Save it as UTF-8."
        ) from None


class _UnsupportedYamlError(yaml.MarkedYAMLError):
    """Valid YAML that model and evidence files do not allow."""

    def __init__(self, event: Any, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=event.start_mark)


def _build_document(loader: Any, allow_null: bool) -> Any:
    """Build the document from parser events, which is faster than PyYAML's composer and not recursive."""
    documents: list[Any] = []
    stack: list[Any] = []
    container: Any = documents
    key, previous_call = None, None
    for event in iter(loader.get_event, None):
        event_type = type(event)
        if event_type is yaml.ScalarEvent:
            value = event.value
            if previous_call is not None and _is_split_formula(previous_call, event):
                raise _UnsupportedYamlError(
                    previous_call, f"{previous_call.value[:60]!r} is an incomplete formula. {_QUOTING_HINT}"
                )
            previous_call = event if "(" in value and not event.style and _CALL.search(value) else None
            if event.style == ">" and not value:
                raise _UnsupportedYamlError(
                    event, 'YAML reads > as a block scalar here. Quote the range, as in ">2"'
                )
            if allow_null and key is not None and value in ("", "null") and not event.style:
                value = None
        elif event_type is yaml.MappingStartEvent or event_type is yaml.SequenceStartEvent:
            value, previous_call = LocatedMapping() if event_type is yaml.MappingStartEvent else [], None
        elif event_type is yaml.MappingEndEvent or event_type is yaml.SequenceEndEvent:
            container, previous_call = stack.pop(), None
            continue
        elif event_type is yaml.AliasEvent:
            raise _UnsupportedYamlError(
                event, f"The alias *{event.anchor} is not allowed. Write the value out, or use a constant"
            )
        else:
            continue
        if event.tag:
            raise _UnsupportedYamlError(
                event, f"The tag {event.tag[:60]} is not allowed. Remove it, or quote the text"
            )
        if type(container) is list:
            if container is documents and documents and value != "":
                raise _UnsupportedYamlError(event, "A second document starts here. Keep one per file")
            container.append(value)
        elif key is not None:
            container[key], key = value, None
        elif event_type is not yaml.ScalarEvent:
            raise _UnsupportedYamlError(event, "A key must be text. Put it in quotes")
        elif value in container:
            raise _UnsupportedYamlError(
                event,
                f"{value[:80]!r} is given twice, first on line {container.line_numbers[value]}. Keep one",
            )
        else:
            key, container.line_numbers[value] = value, event.start_mark.line + 1
        if event_type is not yaml.ScalarEvent:
            stack.append(container)
            container = value
            if len(stack) > MAX_NESTING:
                raise _UnsupportedYamlError(
                    event, f"Lists and mappings are nested more than {MAX_NESTING} deep. Flatten them"
                )
    return documents[0] if documents else ""


def _is_split_formula(before: Any, after: Any) -> bool:
    """Return whether two adjacent scalars are one formula that YAML split at a comma in parentheses."""
    gap = after.start_mark.index - before.end_mark.index
    same_line = after.start_mark.line == before.end_mark.line
    return same_line and gap <= 3 and before.value.count("(") > before.value.count(")")


class _Dumper(_DUMPER):  # type: ignore[misc, valid-type]
    """Quotes strings that other parsers would resolve to booleans or dates, and leaves numbers unquoted."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, value: str) -> yaml.Node:
        if _NUMBER.fullmatch(value):
            return self.represent_scalar(self.resolve(yaml.ScalarNode, value, (True, False)), value)
        unbalanced = value.count("(") > value.count(")")
        return self.represent_scalar("tag:yaml.org,2002:str", value, "'" if unbalanced else None)

    def represent_block_mapping(self, value: dict[str, Any]) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", value, flow_style=False)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_block_mapping)


def format_yaml(document: Any) -> str:
    """Serialise strings, lists and mappings. A list of strings is written on one line."""
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=2**30
    )
