"""Convert between a `ModelSpec` and the mappings and lists of a model file or a `Network` call."""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from finebayes.errors import ModelError
from finebayes.expressions.formatting import format_expression, format_number
from finebayes.expressions.tree import Expr
from finebayes.frontend.spec import ModelSpec, NodeSpec, format_location
from finebayes.frontend.states import as_number, as_text
from finebayes.ir.variable import FALSE_TRUE
from finebayes.spelling import suggest_name

ROBUST_CLASSES = ("k", "contamination", "variation", "bounded")
_MAX_COPIED_DEPTH = 60
"""No valid model is nested deeper, so validation rejects what is left uncopied."""
_MODEL_KEYS = ("name", "description", "assumptions", "robust", "constants", "nodes", "scenarios")


def parse_model_spec(document: Any, source: str = "", lines: Mapping[str, int] | None = None) -> ModelSpec:
    """Check the structure of a model. `lines` has the line of each node in the file."""
    prefix, line = "", None
    try:
        fields = _parse_mapping(document, "A model")
        _check_keys(fields, _MODEL_KEYS, " Nodes go under `nodes:`, indented.")
        nodes = {}
        for name, raw in _parse_mapping(fields.get("nodes"), "`nodes`").items():
            prefix, line = f"Node {name!r}: ", lines.get(name) if lines else None
            nodes[name] = _parse_node(raw, line)
        prefix, line = "", None
        scenarios = _parse_mapping(fields.get("scenarios"), "`scenarios`")
        return ModelSpec(
            nodes,
            _parse_mapping(fields.get("constants"), "`constants`"),
            {name: _parse_mapping(settings, f"Scenario {name!r}") for name, settings in scenarios.items()},
            _parse_text(fields.get("name"), "name"),
            _parse_text(fields.get("description"), "description"),
            ()
            if _is_blank(fields.get("assumptions"))
            else _parse_names(fields["assumptions"], "assumptions"),
            _parse_robust_class(_parse_mapping(fields.get("robust"), "`robust`")),
            source,
        )
    except ModelError as error:
        raise ModelError(f"{format_location(source, line)}{prefix}{error}") from None


def copy_containers(value: Any, depth: int = 0) -> Any:
    """A copy that shares no list, mapping or array with its argument."""
    if isinstance(value, str | float | int) or depth > _MAX_COPIED_DEPTH:
        return value
    if isinstance(value, Mapping):
        return {key: copy_containers(entry, depth + 1) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [copy_containers(entry, depth + 1) for entry in value]
    return np.array(value) if np.ndim(value) and hasattr(value, "__array__") else copy.copy(value)


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def _parse_mapping(value: Any, subject: str) -> dict[str, Any]:
    if _is_blank(value):
        return {}
    if not isinstance(value, Mapping):
        raise ModelError(
            f"{subject} must be a mapping, with `name: value` entries. Found {repr(value)[:60]}."
        )
    entries = {key if type(key) is str else as_text(key): entry for key, entry in value.items()}
    if len(entries) < len(value) or "" in entries:
        raise ModelError(f"{subject} has a name that is empty or given twice. Give each entry its own.")
    return entries


def _check_keys(raw: Mapping[str, Any], known: Collection[str], hint: str = "") -> None:
    for key in raw:
        if key not in known:
            hint = suggest_name(key, known) or f" The keys are {', '.join(known)}.{hint}"
            raise ModelError(f"The key {key[:80]!r} is not known.{hint}")


def _parse_list(value: Any, key: str) -> tuple[Any, ...]:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if not isinstance(value, list | tuple | range):
        raise ModelError(f"`{key}` must be a list, as in {key}: [a, b]. Found {repr(value)[:60]}.")
    return tuple(value)


def _parse_text(value: Any, key: str) -> str:
    if isinstance(value, list | tuple | Mapping):
        raise ModelError(f"`{key}` must hold text. Put {repr(value)[:60]} in quotes.")
    return "" if value is None else as_text(value)


def _parse_names(value: Any, key: str) -> tuple[str, ...]:
    return tuple([name if type(name) is str else _parse_text(name, key) for name in _parse_list(value, key)])


def _parse_numbers(value: Any, key: str) -> tuple[float, ...]:
    numbers = []
    for entry in _parse_list(value, key):
        number = as_number(entry)
        if number is None:
            raise ModelError(f"`{key}` must hold numbers. Found {repr(entry)[:60]}.")
        numbers.append(number)
    return tuple(numbers)


def _parse_intervals(value: Any, key: str) -> tuple[tuple[float, ...], ...]:
    pairs = tuple(_parse_numbers(pair, key) for pair in _parse_list(value, key))
    if any(len(pair) != 2 for pair in pairs):
        raise ModelError("`intervals` must be `ranked`, or hold one pair [low, high] for each state.")
    return pairs


def _parse_flag(value: Any, key: str) -> bool:
    word = as_text(value).lower()
    if word not in (*FALSE_TRUE, "no", "yes"):
        raise ModelError(f"`{key}` must be true or false. Found {word[:60]!r}.")
    return word in ("true", "yes")


def _keep_value(value: Any, key: str) -> Any:
    return value


def _build_ranked_intervals(count: int) -> tuple[tuple[float, float], ...]:
    return tuple((i / count, (i + 1) / count) for i in range(count))


_NODE_KEYS: dict[str, Callable[[Any, str], Any]] = {
    "label": _parse_text,
    "description": _parse_text,
    "unit": _parse_text,
    "states": _parse_names,
    "values": _parse_numbers,
    "intervals": _parse_intervals,
    "integer": _parse_flag,
    "parents": lambda value, key: (value,) if isinstance(value, str) else _parse_names(value, key),
    "formula": _keep_value,
    "cases": _keep_value,
    "table": _keep_value,
    "noisy_max": _parse_list,
    "leak": _keep_value,
    "data": _parse_list,
    "refusal": _parse_text,
}


def _parse_node(raw: Any, line: int | None) -> NodeSpec:
    if isinstance(raw, NodeSpec):
        return raw
    if isinstance(raw, list | tuple):
        raise ModelError("It is a list. Give a formula, or a mapping with keys such as `states` and `table`.")
    if not isinstance(raw, Mapping):
        return NodeSpec(raw, line=line)
    entries = _parse_mapping(raw, "It")
    _check_keys(entries, _NODE_KEYS)
    if isinstance(entries.get("intervals"), str) and entries["intervals"] == "ranked":
        entries["intervals"] = _build_ranked_intervals(len(_parse_list(entries.get("states"), "states")))
    parsed = {key: _NODE_KEYS[key](value, key) for key, value in entries.items() if not _is_blank(value)}
    if "states" not in parsed and "values" in parsed:
        parsed["states"] = tuple(map(format_number, parsed["values"]))
    if "states" not in parsed and "intervals" in parsed:
        parsed["states"] = tuple("..".join(map(format_number, pair)) for pair in parsed["intervals"])
    return NodeSpec(**parsed, line=line)


def _parse_robust_class(raw: Mapping[str, Any]) -> tuple[str, float] | None:
    if not raw:
        return None
    _check_keys(raw, ROBUST_CLASSES)
    (kind, value), *others = raw.items()
    low, high = (1, math.inf) if kind in ("k", "bounded") else (0, 1)
    size = as_number(value)
    if others or size is None or not low <= size <= high:
        raise ModelError(f"`robust` must name one class and its size: for {kind}, from {low} to {high}.")
    return kind, size


def dump_model_spec(spec: ModelSpec) -> dict[str, Any]:
    """The inverse of `parse_model_spec`: mappings and lists of text."""
    nodes = {}
    for name, node in spec.nodes.items():
        entries = {key: getattr(node, key) for key in _NODE_KEYS}
        entries = {key: value for key, value in entries.items() if not _is_unset(key, value)}
        if node.intervals and tuple(map(tuple, node.intervals)) == _build_ranked_intervals(
            len(node.intervals)
        ):
            entries["intervals"] = "ranked"
        nodes[name] = node.formula if list(entries) == ["formula"] else entries
    fields = {key: getattr(spec, key) for key in _MODEL_KEYS}
    fields |= {"nodes": nodes, "robust": spec.robust and dict([spec.robust])}
    return _convert_to_text({key: value for key, value in fields.items() if value})


def _is_unset(key: str, value: Any) -> bool:
    return value is None or (getattr(NodeSpec, key) is not None and not value)


def _convert_to_text(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {as_text(key): _convert_to_text(entry) for key, entry in value.items() if entry is not None}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_convert_to_text(entry) for entry in value]
    return format_expression(value) if isinstance(value, Expr) else as_text(value)
