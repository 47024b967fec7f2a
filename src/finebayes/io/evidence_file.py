"""Read an evidence file: a YAML or JSON mapping from node names to observations."""

import os
from typing import Any

from finebayes.errors import EvidenceError, ModelError
from finebayes.io.files import FilePath, read_bytes
from finebayes.io.yaml_text import parse_yaml


def read_evidence(path: FilePath) -> dict[str, Any]:
    """Return the observations by node, with scalars as strings.

    An empty value or `null` marks a node as unobserved, and is returned as None.
    """
    try:
        data = read_bytes(path)
    except ModelError as error:
        raise EvidenceError(str(error)) from None
    document = parse_yaml(data, os.fspath(path), EvidenceError, allow_null=True)
    if not isinstance(document, dict):
        raise EvidenceError(
            f"{os.fspath(path)} is not a mapping of nodes to values. "
            "Write one `node: value` per line, or {} for no evidence."
        )
    return dict(document)
