"""Read and write finebayes's own YAML model format."""

from finebayes.errors import ModelError
from finebayes.frontend.schema import dump_model_spec, parse_model_spec
from finebayes.frontend.spec import ModelSpec
from finebayes.io.yaml_text import format_yaml, parse_yaml


def read_yaml_model(data: bytes | str, source: str = "") -> ModelSpec:
    """Parse a model. `source` is the file name to show in error messages."""
    content = parse_yaml(data, source, ModelError)
    nodes = content.get("nodes") if isinstance(content, dict) else None
    return parse_model_spec(content, source, getattr(nodes, "line_numbers", None))


def format_yaml_model(spec: ModelSpec) -> str:
    return format_yaml(dump_model_spec(spec))
