"""The API operations of the page. Each takes and returns JSON-compatible data, and runs in a worker."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from finebayes.errors import ConvergenceWarning, FinebayesError
from finebayes.expressions.formatting import format_expression
from finebayes.expressions.tree import Expr
from finebayes.network import Network, load
from finebayes.plots.curve import compute_curve
from finebayes.results.marginal import Marginal
from finebayes.results.posterior import Posterior
lazy from finebayes.plots.layout import compute_layout

type Body = Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    """The model file and the command-line options that the server was started with."""

    path: Path
    solver_options: Mapping[str, Any]
    """Keyword arguments for `Network.infer`, including `tol` and `seconds`."""
    reader_options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for `load`."""
    scenario: str | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """The initial evidence of the page, which applies on top of `scenario`."""

    def read_version(self) -> str:
        """Return a string that changes whenever the model file changes."""
        try:
            status = self.path.stat()
        except OSError:
            return "missing"
        return f"{status.st_mtime_ns}-{status.st_size}-{status.st_ino}"


def make_cache_key(body: Body) -> str:
    """Serialise the fields of a request that determine the posterior."""
    return json.dumps({key: body[key] for key in ("evidence", "scenario", "targets", "tol") if key in body})


class Session:
    """One loaded version of the model. It caches recent posteriors, from which bounds and curves follow."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.version = settings, settings.read_version()
        self.network: Network = load(settings.path, **settings.reader_options)
        self._get_posterior = lru_cache(maxsize=8)(self._run_inference)
        self._node_errors = {
            node: text for node in self.network.nodes if (text := self._find_node_error(node))
        }

    def describe_model(self, body: Body) -> dict[str, Any]:
        network, spec = self.network, self.network.model.spec
        return {
            "file": str(self.settings.path),
            "name": spec.name or self.settings.path.name.partition(".")[0],
            "description": spec.description,
            "declared": spec.robust and f"{spec.robust[0]} = {spec.robust[1]:g}",
            "tol": self.settings.solver_options["tol"],
            "scenario": self.settings.scenario,
            "evidence": self._list_observations(self.settings.evidence),
            "scenarios": [
                (name, self._list_observations(stored)) for name, stored in network.scenarios.items()
            ],
            "node_errors": list(dict.fromkeys(self._node_errors.values())),
            "nodes": [
                {
                    "name": name,
                    "label": node.label,
                    "unit": node.unit,
                    "description": node.description,
                    "formula": _format_formula(node.cases or node.formula),
                    "states": network.states(name),
                    "parents": network.parents(name),
                }
                for name, node in spec.nodes.items()
            ],
        }

    def compute_layout(self, body: Body) -> dict[str, Any]:
        parents = {box["name"]: box["parents"] for box in body["boxes"]}
        return asdict(compute_layout(parents, {box["name"]: box["size"] for box in body["boxes"]}))

    def compute_posterior(self, body: Body) -> dict[str, Any]:
        return self._serialize_posterior(
            body, lambda posterior: posterior.to_dict(bins=32, **_get_robust_options(body))
        )

    def compute_detail(self, body: Body) -> dict[str, Any]:
        return self._serialize_posterior(
            body, lambda posterior: _serialize_marginal(posterior[body["node"]], body)
        )

    def compute_sensitivity(self, body: Body) -> dict[str, Any]:
        return self.network.sensitivity(
            body["node"],
            body.get("evidence"),
            scenario=body.get("scenario"),
            state=body.get("state"),
            above=body.get("above"),
            top=12,
            tol=body.get("tol", self.settings.solver_options["tol"]),
            seconds=self.settings.solver_options["seconds"],
            **_get_robust_options(body),
        ).to_dict()

    def _serialize_posterior(
        self, body: Body, serialize: Callable[[Posterior], dict[str, Any]]
    ) -> dict[str, Any]:
        """Apply `serialize` to the posterior, and add the convergence warnings of its bounds."""
        posterior, messages = self._get_posterior(make_cache_key(body))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", ConvergenceWarning)
            result = serialize(posterior)
        messages.update(str(warning.message) for warning in caught)
        return result | {
            "warnings": sorted(messages) if _get_robust_options(body) or posterior.declared else []
        }

    def _run_inference(self, cache_key: str) -> tuple[Posterior, set[str]]:
        keywords = {**self.settings.solver_options, **json.loads(cache_key)}
        targets = [
            node for node in keywords.get("targets") or self.network.nodes if node not in self._node_errors
        ]
        return self.network.infer(**{**keywords, "targets": targets}), set()

    def _find_node_error(self, node: str) -> str:
        """Return an error message if `node` depends on an unsupported node, and otherwise an empty string."""
        try:
            self.network.model.check_nodes_represented([node])
        except FinebayesError as error:
            return str(error)
        return ""

    def _list_observations(self, evidence: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Return the entries of `evidence` that name nodes. A scenario's other entries set constants."""
        return [(name, value) for name, value in evidence.items() if name in self.network.model.spec.nodes]


JOBS: dict[str, Callable[[Session, Body], object]] = {
    "model": Session.describe_model,
    "layout": Session.compute_layout,
    "posterior": Session.compute_posterior,
    "detail": Session.compute_detail,
    "sensitivity": Session.compute_sensitivity,
}


def _serialize_marginal(marginal: Marginal, body: Body) -> dict[str, Any]:
    """Return the curves of one node, and its probability of exceeding `body["above"]`."""
    bounds = (
        marginal.bounds(**_get_robust_options(body))
        if _get_robust_options(body) or marginal.posterior.declared
        else None
    )
    curve, above = compute_curve(marginal), body.get("above")
    return {
        "curve": {
            "low": curve.low,
            "high": curve.high,
            "log": curve.use_log_axis,
            "is_integer": curve.is_integer,
            "x": curve.x.tolist(),
            "density": curve.density.tolist(),
            "axis_limits": (curve.compute_axis_limit(log=False), curve.compute_axis_limit(log=True)),
            "atoms": list(zip(curve.atom_values.tolist(), curve.atom_masses.tolist(), strict=True)),
            "cdf": marginal.without_refinement().cdf(curve.x).tolist(),
            "band": bounds and [edge.tolist() for edge in bounds.cdf(curve.x)],
        },
        "above": None
        if above is None
        else {"threshold": above, "p": marginal.sf(above), "bounds": bounds and bounds.sf(above)},
    }


def _get_robust_options(body: Body) -> dict[str, Any]:
    """Return the robust class of a request. With k = 1, the class declared in the model file applies."""
    return {} if body.get("k", 1) == 1 else {"k": body["k"]}


def _format_formula(formula: object, prefix: str = "") -> str:
    """Format a formula as text, with one line per case."""
    if isinstance(formula, Mapping):
        return "\n".join(_format_formula(inner, f"{prefix}{state}: ") for state, inner in formula.items())
    return (
        ""
        if formula is None
        else f"{prefix}{format_expression(formula) if isinstance(formula, Expr) else formula}"
    )
