"""Parse and describe the evidence given on the command line."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from finebayes.errors import EvidenceError
from finebayes.frontend.evidence import resolve_node
from finebayes.network import Network
lazy from finebayes.io import evidence_file

MAX_LISTED_OBSERVATIONS = 10


def collect_evidence(network: Network, arguments: Sequence[str], file: Path | None) -> dict[str, Any]:
    """Return the evidence in `file`, overridden by the `-e` `arguments`."""
    evidence: dict[str, Any] = {}
    for text in arguments:
        name, value = _split_argument(text, network)
        node = resolve_node(network.model, name, error=EvidenceError)
        if node in evidence:
            raise EvidenceError(
                f"Node {node!r} is observed twice. Use one -e, with 6..9 for a range or a,b for a set."
            )
        evidence[node] = _parse_value(value, network.states(node))
    if file is None:
        return evidence
    return {**evidence_file.read_evidence(file), **evidence}


def _split_argument(text: str, network: Network) -> tuple[str, str]:
    """Split `x=2` or `x>2` into a node name and a value, either of which may contain `=`, `<` or `>`."""
    splits = [(text[: match.start()].strip(), text[match.start() :]) for match in re.finditer("[=<>]", text)]
    if not splits:
        raise click.BadParameter(f"{text!r} is not of the form NODE=VALUE.", param_hint="-e")
    name, rest = next((split for split in splits if split[0] in network.model.spec.nodes), splits[0])
    value = rest.removeprefix("=").strip()
    if not value:
        raise EvidenceError(f"The evidence {text!r} has no value. Give one, or write {name}=? if unobserved.")
    return name, value


def _parse_value(text: str, states: tuple[str, ...] | None) -> Any:
    """Parse `a,b` as a list and `a:1,b:3` as weights. Other text is returned for the model to parse."""
    if states and text in states:
        return text
    if text == "?":
        return None
    is_bracketed = text[0] + text[-1] in ("[]", "{}")
    if not (states or is_bracketed):
        return text  # 1,5 may be a decimal comma, so a list of numbers requires brackets
    items = [item.strip() for item in (text[1:-1] if is_bracketed else text).split(",")]
    if all(":" in item and item not in (states or ()) for item in items):
        pairs = (item.rpartition(":") for item in items)
        weights = {_strip_quotes(state): weight.strip() for state, _, weight in pairs}
        if len(weights) < len(items):
            raise EvidenceError(f"The weights {text!r} name a state twice. Give each state one weight.")
        return weights
    return [_strip_quotes(item) for item in items] if len(items) > 1 or is_bracketed else text


def _strip_quotes(text: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())


def describe_evidence(network: Network, scenario: str | None, evidence: dict[str, Any]) -> str:
    """Return one line that lists the scenario and the observations in effect."""

    def describe_observation(name: str, value: Any) -> str:
        if isinstance(value, dict):
            return f"{name} weighted " + " ".join(f"{state}:{weight}" for state, weight in value.items())
        text = " or ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        return f"{name} {text}" if text.startswith(("<", ">")) else f"{name} = {text}"

    observations = {**network.scenarios.get(scenario or "", {}), **evidence}
    phrases = [describe_observation(name, value) for name, value in observations.items() if value is not None]
    if len(phrases) > MAX_LISTED_OBSERVATIONS:
        phrases = [f"{len(phrases):,} observations"]
    return f"Scenario {scenario}. " * (scenario is not None) + (
        f"Given {', '.join(phrases)}." if phrases else ""
    )
