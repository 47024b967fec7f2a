"""Read the results stored in an AgenaRisk file, for comparison with those of finebayes."""

import math
from dataclasses import dataclass

from finebayes.io.agena.document import Document
from finebayes.io.agena.reader import get_data_sets


@dataclass(frozen=True)
class StoredResult:
    mean: float
    """NaN if the file does not store it. The same applies to `sd`."""
    sd: float
    probabilities: dict[str, float]
    """Keyed by state, or by AgenaRisk's bin label for a simulated node."""


def read_stored_results(data: bytes) -> dict[str, dict[str, StoredResult]]:
    """Return the results by scenario and node. Scenarios saved without results are omitted."""
    document = Document(data)
    results: dict[str, dict[str, StoredResult]] = {}
    for scenario, data_set in get_data_sets(document).items():
        for result in data_set.get_objects("results"):
            if node := document.find_node(result.get_text("network"), result.get_text("node")):
                summary = result.get_object("summaryStatistics")
                results.setdefault(scenario, {})[node.name] = StoredResult(
                    summary.get_number("mean", math.nan),
                    summary.get_number("standardDeviation", math.nan),
                    {
                        value.get_text("label"): value.get_number("value")
                        for value in result.get_objects("resultValues")
                    },
                )
    return results
