"""Read the cross-network links of an AgenaRisk file."""

from dataclasses import dataclass

from finebayes.errors import ModelError
from finebayes.expressions.tree import Expr, Label, Name, call
from finebayes.frontend.spec import NodeSpec
from finebayes.io.agena.document import Document, JsonObject, Node
from finebayes.io.agena.domains import resolve_state
from finebayes.io.parsing.assumptions import Assumptions

_STATISTICS = {
    "mean": "mean_of",
    "median": "median_of",
    "mode": "mode_of",
    "variance": "variance_of",
    "standarddeviation": "sd_of",
}
_PERCENTILES = {"lowerpercentile": ("lowerPercentile", 25.0), "upperpercentile": ("upperPercentile", 75.0)}


@dataclass(frozen=True)
class Link:
    source: Node
    fields: JsonObject

    @property
    def type(self) -> str:
        return self.fields.get_keyword("type") or "marginals"

    def build_statistic(self, source_domain: NodeSpec, target: str, assumptions: Assumptions) -> Expr:
        """Return the formula for the posterior statistic that the link passes. Not for type Marginals."""
        source = Name(self.source.name)
        if self.type in _STATISTICS:
            return call(_STATISTICS[self.type], source)
        if self.type == "state":
            state = resolve_state(source_domain, self.fields.get_text("passState"))
            return call("probability_of", source, Label(state))
        if self.type not in _PERCENTILES:
            raise ModelError(f"Its link's type, {self.fields.get_text('type')!r}, is not supported.")
        key, percent = _PERCENTILES[self.type]
        if not self.fields.get_text("percentile"):
            percent = self.source.configuration.get_object("percentiles").get_number(key, percent)
            assumptions.add(f"The {key} that a link passes is read as the one at {percent:g} %.", target)
        return call("quantile_of", source, self.fields.get_number("percentile", percent) / 100)


def group_links_by_target(document: Document) -> dict[str, list[Link]]:
    links: dict[str, list[Link]] = {}
    for fields in document.model.get_objects("links"):
        source = document.get_node(fields.get_text("sourceNetwork"), fields, "sourceNode")
        target = document.get_node(fields.get_text("targetNetwork"), fields, "targetNode")
        links.setdefault(target.name, []).append(Link(source, fields))
    return links
