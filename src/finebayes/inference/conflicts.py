"""Prove evidence impossible from the supports alone, and name a minimal set of conflicting observations."""

from dataclasses import replace

import numpy as np

from finebayes.analysis.conflicts import describe_conflict, find_minimal_conflict, select_observations
from finebayes.analysis.feasibility import FeasibleSets
from finebayes.errors import EvidenceError, FinebayesError, ImpossibleEvidenceError
from finebayes.ir.query import Query
from finebayes.spelling import format_names
lazy from finebayes.engines.sampling.importance import is_ruled_out


def prove_impossible(query: Query) -> ImpossibleEvidenceError | None:
    """The error to raise if the evidence is proved impossible; otherwise None."""

    def is_conflict(names: list[str]) -> bool:
        part = select_observations(replace(query, targets=()), names)
        try:
            with np.errstate(all="ignore"):
                return FeasibleSets(part).is_empty() or is_ruled_out(part)
        except FinebayesError:
            return False

    observed = query.list_observed()
    if not observed or not is_conflict(observed):
        return None
    return ImpossibleEvidenceError(describe_conflict(query, find_minimal_conflict(observed, is_conflict)))


def describe_zero_likelihood(query: Query) -> EvidenceError:
    """The error for evidence that no engine could meet, and that is not proved impossible."""
    nodes = dict.fromkeys(query.variables[name].node for name in query.list_observed())
    if not nodes:
        return EvidenceError(f"{format_names(query.targets)} is undefined everywhere. Check the formulas.")
    return EvidenceError(
        f"No values were found that agree with the evidence on {format_names(nodes)}. It may be too unlikely "
        "to find or to represent. Check the observed values against the priors, or raise `seconds`."
    )
