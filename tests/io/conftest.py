import pickle

import pytest

import finebayes as fb


@pytest.fixture
def load(tmp_path):
    """A function that writes text or bytes to `model.<extension>` and loads that file."""

    def load_content(extension, content, **options):
        path = tmp_path / f"model.{extension}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return fb.load(path, **options)

    return load_content


@pytest.fixture(params=["direct", "yaml", "pickle"])
def load_and_round_trip(request, load, tmp_path):
    """Like `load`, but also runs the test on copies that went through YAML and through pickle."""

    def load_copy(extension, content):
        net = load(extension, content)
        if request.param == "yaml":
            net.save(tmp_path / "copy.yaml")
            return fb.load(tmp_path / "copy.yaml")
        return pickle.loads(pickle.dumps(net)) if request.param == "pickle" else net

    return load_copy
