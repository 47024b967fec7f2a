"""Parse an AgenaRisk file into networks and nodes, with type-checked access to JSON fields."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from finebayes.errors import ModelError
from finebayes.io.parsing.tables import declare_node
from finebayes.spelling import suggest_name


@dataclass(frozen=True)
class JsonObject:
    """A JSON object and its location in the file. A missing or null field reads as an empty value."""

    content: Mapping[str, Any]
    location: str

    def _get_field(self, key: str, *types: type, expected: str) -> Any:
        value = self.content.get(key)
        if value is not None and type(value) not in types:
            raise self.make_type_error(key, expected)
        return value

    def make_type_error(self, key: str, expected: str) -> ModelError:
        return ModelError(
            f"In {self.location}, {key!r} must be {expected}. Correct it, or save the model again."
        )

    def get_text(self, key: str) -> str:
        value = self._get_field(key, str, int, float, bool, expected="text")
        return "" if value is None else _replace_surrogates(str(value))

    def get_keyword(self, key: str) -> str:
        return self.get_text(key).strip().lower()

    def get_flag(self, key: str) -> bool:
        if (value := self.get_keyword(key)) not in ("", "true", "false"):
            raise self.make_type_error(key, "true or false")
        return value == "true"

    def get_number(self, key: str, default: float | None = None) -> float:
        try:
            return default if default is not None and not self.get_text(key) else float(self.get_text(key))
        except ValueError:
            raise self.make_type_error(key, "a number") from None

    def get_list(self, key: str, *types: type, expected: str) -> list[Any]:
        values = self._get_field(key, list, expected=expected) or []
        if any(type(value) not in types for value in values):
            raise self.make_type_error(key, expected)
        return values

    def get_texts(self, key: str) -> tuple[str, ...]:
        return tuple(
            _replace_surrogates(str(v))
            for v in self.get_list(key, str, int, float, bool, expected="a list of texts")
        )

    def get_object(self, key: str) -> JsonObject:
        return JsonObject(self._get_field(key, dict, expected="an object") or {}, f"{self.location}.{key}")

    def get_objects(self, key: str) -> list[JsonObject]:
        values = self.get_list(key, dict, expected="a list of objects")
        return [JsonObject(value, f"{self.location}.{key}[{index}]") for index, value in enumerate(values)]


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    """The name in the model: `id`, prefixed with the network's id if the file has several networks."""
    id: str
    fields: JsonObject
    configuration: JsonObject
    parents: dict[str, Node]
    """Keyed by id, in link order."""


class Document:
    """The networks of a file, and all their nodes by name."""

    def __init__(self, data: bytes) -> None:
        root = _parse_json(data)
        model = root.get("model") if isinstance(root, dict) else None
        self.model = JsonObject(model if isinstance(model, dict) else {}, "model")
        self.networks = self.model.get_objects("networks")
        if not self.networks:
            raise ModelError(
                "The file has no model.networks, so it is not an AgenaRisk model. "
                "A model in finebayes's own format ends in .yaml, even if it is written as JSON."
            )
        self.nodes: dict[str, Node] = {}
        for network in self.networks:
            network_id = network.get_text("id")
            for fields in network.get_objects("nodes"):
                if not (node_id := fields.get_text("id")):
                    raise fields.make_type_error("id", "given")
                name = self._qualify_name(network_id, node_id)
                fields = JsonObject(fields.content, f"node {name!r}")
                node = Node(name, node_id, fields, fields.get_object("configuration"), {})
                declare_node(self.nodes, name, node)
            for link in network.get_objects("links"):
                parent, child = (self.get_node(network_id, link, key) for key in ("parent", "child"))
                child.parents[parent.id] = parent

    def find_node(self, network: str, node_id: str) -> Node | None:
        return self.nodes.get(self._qualify_name(network, node_id))

    def get_node(self, network: str, reference: JsonObject, key: str) -> Node:
        """Return the node whose id is in field `key` of `reference`. An unknown id is an error."""
        if (node := self.find_node(network, reference.get_text(key))) is None:
            name = self._qualify_name(network, reference.get_text(key))
            hint = suggest_name(name, self.nodes) or " Correct it or remove it."
            raise ModelError(f"{reference.location} refers to {name!r}, which is not a node.{hint}")
        return node

    def _qualify_name(self, network: str, node_id: str) -> str:
        return f"{network}.{node_id}" if len(self.networks) > 1 else node_id


def _parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_build_unique_dict)
    except UnicodeDecodeError:
        raise ModelError("The file is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ModelError(f"The file is not valid JSON: {error}. Correct it, or save it again.") from None
    except RecursionError:
        raise ModelError("The file nests too deeply to be an AgenaRisk model.") from None


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        duplicate = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise ModelError(f"An object in the file has the key {duplicate!r} twice. Keep one.")
    return content


def _replace_surrogates(text: str) -> str:
    """Replace unpaired surrogates, which JSON can escape but UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()
