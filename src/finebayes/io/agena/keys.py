"""The allow-list of JSON keys in an AgenaRisk file, from the vendor's Java API."""

from collections.abc import Iterator

from finebayes.io.agena.document import JsonObject

_DISPLAY_KEYS = "id name description graphics meta modificationLog riskTable texts pictures audit"
# For each key that holds objects, the keys allowed in them. The content of other keys is not checked.
_FILE_KEYS = {
    "model": f"{_DISPLAY_KEYS} networks links dataSets settings",
    "networks": f"{_DISPLAY_KEYS} nodes links settings",
    "nodes": f"{_DISPLAY_KEYS} configuration",
    "links": f"{_DISPLAY_KEYS} parent child sourceNetwork sourceNode targetNetwork targetNode type passState "
    "percentile",
    "dataSets": f"{_DISPLAY_KEYS} observations results active displayable logPe",
    "observations": "network node constantName entries",
    "entries": "value weight",
}
_CONFIGURATION_KEYS = {
    "configuration": "type simulated simulationConvergence input output states table variables percentiles",
    "table": "type expressions partitions probabilities pvalues nptCompiled",
    "variables": "name value",
}


def find_unknown_file_keys(model: JsonObject) -> Iterator[str]:
    """Describe each unknown key that is outside the nodes' configurations."""
    return _find_unknown_keys(model.content, "model", _FILE_KEYS)


def find_unknown_configuration_keys(configuration: JsonObject) -> Iterator[str]:
    return _find_unknown_keys(configuration.content, "configuration", _CONFIGURATION_KEYS)


def _find_unknown_keys(content: object, parent_key: str, allowed_keys: dict[str, str]) -> Iterator[str]:
    allowed = set(allowed_keys[parent_key].split())
    for json_object in content if isinstance(content, list) else [content]:
        for key, value in json_object.items() if isinstance(json_object, dict) else ():
            if key not in allowed and value is not None:
                yield f"the key {key[:60]!r} in {parent_key}"
            elif key in allowed_keys:
                yield from _find_unknown_keys(value, key, allowed_keys)
