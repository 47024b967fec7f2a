import csv
import io
import json
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

import finebayes as fb
from finebayes import examples
from finebayes.cli.main import SUBCOMMANDS, main

MODEL = """
nodes:
  x: Normal(0, 1)
  y: Normal(x, 1)
  level: {states: ["<5", "5,5", ">=7.5", "a:b"], table: [0.1, 0.2, 0.3, 0.4]}
  sky: {states: [sun, rain, snow], table: [0.5, 0.3, 0.2]}
scenarios:
  wet: {sky: rain, y: 2}
"""
EXCEEDS_MEMORY_BUDGET = ["infer", "example:diagnosis", "--method", "flat", "--tol", "1e-9", "--memory", "1MB"]
NEVER_CONVERGES = ["infer", "example:diagnosis", "--method", "sample", "--tol", "1e-9"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.yaml").write_text(MODEL)
    return tmp_path


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def infer_json(*arguments, model="model.yaml"):
    return json.loads(run_cli("infer", model, "--json", *arguments).stdout, parse_constant=pytest.fail)[
        "nodes"
    ]


def find_row(output, start):
    return next(line.split() for line in output.splitlines() if line.strip().startswith(start))


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_subcommand_has_help(name):
    assert "Usage:" in run_cli(name, "--help").stdout


def test_the_table_gives_the_conjugate_posterior_and_its_bounds():
    output = run_cli("infer", "model.yaml", "-e", "y=2", "--k", "2").stdout
    sd = 0.5**0.5
    expected = [1, sd, 1 - 1.6449 * sd, 1, 1 + 1.6449 * sd]
    assert list(map(float, find_row(output, "x ")[1:6])) == pytest.approx(expected, abs=5e-3)
    assert float(find_row(output, "high")[4]) == pytest.approx(1 + 0.549156 * sd, abs=2e-3)
    assert find_row(output, "rain")[1:5] == ["0.3000", "0.0968", "to", "0.6316"]
    assert "Converged" in output


@pytest.mark.parametrize(
    ("argument", "node", "probs"),
    [
        ("sky = rain", "sky", [0, 1, 0]),
        ("sky=rain,snow", "sky", [0, 0.6, 0.4]),
        ("sky=['rain', 'snow']", "sky", [0, 0.6, 0.4]),
        ("sky=rain:2,snow:3", "sky", [0, 0.5, 0.5]),
        ("sky={rain: 2, snow: 3}", "sky", [0, 0.5, 0.5]),
        ("level=<5", "level", [1, 0, 0, 0]),
        ("level=5,5", "level", [0, 1, 0, 0]),
        ("level=>=7.5", "level", [0, 0, 1, 0]),
        ("level=a:b", "level", [0, 0, 0, 1]),
    ],
)
def test_evidence_syntax_for_states(argument, node, probs):
    assert list(infer_json("-e", argument, "-t", node)[node]["probs"].values()) == pytest.approx(probs)


@pytest.mark.parametrize("argument", ["x>0", "x=>0", "x >= 0", "x=0..50"])
def test_evidence_syntax_for_numbers(argument):
    assert infer_json("-e", argument, "-t", "x")["x"]["mean"] == pytest.approx(0.79788, abs=1e-3)


def test_arguments_override_the_evidence_file_which_overrides_the_scenario(working_directory):
    (working_directory / "seen.yaml").write_text("y: 4\nlevel: '<5'\n")
    nodes = infer_json("-s", "wet", "-f", "seen.yaml", "-e", "level=a:b", "-e", "sky=?")
    assert nodes["x"]["mean"] == pytest.approx(2, abs=1e-3)
    assert nodes["level"]["probs"]["a:b"] == 1
    assert nodes["sky"]["probs"]["sun"] == pytest.approx(0.5)


def test_json_is_strict_where_a_moment_does_not_exist(working_directory):
    (working_directory / "heavy.yaml").write_text("nodes:\n  x: Cauchy(0, 1)\n")
    assert infer_json(model="heavy.yaml")["x"]["mean"] == "NaN"
    assert find_row(run_cli("infer", "heavy.yaml").stdout, "x ")[1] == "undefined"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.yaml"], 1, "absent.yaml"),
        (["example:absent"], 1, "reliability"),
        (["model.yaml", "-e", "sky=hail"], 1, "hail"),
        (["model.yaml", "-e", "skyy=sun"], 1, "'sky'"),
        (["model.yaml", "-e", "x=1,5"], 1, "1,5"),
        (["model.yaml", "-e", "x="], 1, "no value"),
        (["model.yaml", "-e", "x>0", "-e", "x<1"], 1, "observed twice"),
        (["model.yaml", "-e", "sky=sun:1,sun:2"], 1, "state twice"),
        (["model.yaml", "-f", "absent.yaml"], 1, "absent.yaml"),
        (["model.yaml", "--k", "0.5"], 1, "from 1"),
        (["model.yaml", "--plot", "plot.doc"], 1, ".png"),
        (["model.yaml", "-e", "sky"], 2, "NODE=VALUE"),
        (["model.yaml", "--memory", "lots"], 2, "500MB"),
    ],
)
def test_invalid_input_gives_an_exit_status_and_a_message(arguments, status, message):
    result = run_cli("infer", *arguments, status=status)
    assert message in result.stderr and result.stdout == ""


def test_unconverged_result_is_printed_with_status_3():
    result = run_cli(*EXCEEDS_MEMORY_BUDGET, "--json", status=3)
    assert json.loads(result.stdout)["converged"] is False
    assert result.stderr.count("Warning: Not converged") == 1


def test_names_cannot_control_the_terminal(working_directory):
    node = {"states": ["\x1b[2J", "[bold]b"], "table": [0.5, 0.5], "unit": "\x07"}
    (working_directory / "odd.yaml").write_text(json.dumps({"nodes": {"a": node}}))
    output = CliRunner().invoke(main, ["infer", "odd.yaml"], color=True).stdout
    assert r"\x1b[2J" in output and "[bold]b" in output and not set("\x1b\x07") & set(output)


def test_a_long_run_shows_progress_and_ends_on_ctrl_c():
    command = [sys.executable, "-m", "finebayes", *NEVER_CONVERGES, "--seconds", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        progress = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert progress.startswith("Solving") and output == "" and "Traceback" not in errors
    assert process.returncode == -signal.SIGINT


def test_small_run_imports_no_optional_or_slow_module():
    command = [sys.executable, "-X", "importtime", "-m", "finebayes", "infer", "model.yaml"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in imports}
    assert "numpy" in loaded
    assert not loaded & {
        "matplotlib",
        "narwhals",
        "numba",
        "polars",
        "rich",
        "scipy.optimize",
        "scipy.stats",
        "starlette",
    }


def test_plots_are_saved(working_directory):
    run_cli("infer", "model.yaml", "--k", "2", "--mesh", "--plot", "a.png")
    run_cli("sensitivity", "model.yaml", "-t", "sky", "--state", "sun", "--plot", "b.png")
    assert all((working_directory / name).read_bytes().startswith(b"\x89PNG") for name in ("a.png", "b.png"))


def test_samples_match_the_api(working_directory):
    printed = run_cli("sample", "model.yaml", "-n", "50", "-e", "y=2", "--seed", "4").stdout
    run_cli("sample", "model.yaml", "-n", "50", "-e", "y=2", "--seed", "4", "-o", "draws.csv")
    assert (working_directory / "draws.csv").read_text() == printed
    rows = list(csv.DictReader(io.StringIO(printed)))
    expected = fb.load("model.yaml").infer({"y": 2}, seed=4).sample(50, seed=4)
    assert [float(row["x"]) for row in rows] == expected["x"].tolist()
    assert [row["sky"] for row in rows] == expected["sky"].tolist()


def test_drawn_states_cannot_act_as_spreadsheet_formulas(working_directory):
    (working_directory / "odd.yaml").write_text("nodes:\n  a: {states: ['=1+1', b], table: [1, 0]}\n")
    assert run_cli("sample", "odd.yaml", "-n", "1").stdout == "a\n'=1+1\n"


def test_sensitivity_matches_the_api():
    arguments = ["sensitivity", "example:diagnosis", "-t", "alarm", "--state", "true", "--kind", "entry"]
    expected = fb.load(examples.path("diagnosis")).sensitivity("alarm", state="true", kinds=["entry"])
    assert json.loads(run_cli(*arguments, "--json").stdout) == expected.to_dict()
    assert expected.bars[0].name in run_cli(*arguments).stdout


@pytest.mark.parametrize("name", examples.names())
def test_each_example_is_listed_and_converges_in_each_scenario(name):
    assert name in run_cli("examples").stdout
    for scenario in fb.load(examples.path(name)).scenarios:
        assert "Converged" in run_cli("examples", "run", name, "-s", scenario).stdout


def test_a_copy_is_the_example_and_overwrites_nothing(working_directory):
    run_cli("examples", "copy", "project")
    assert (working_directory / "project.yaml").read_text() == run_cli("examples", "show", "project").stdout
    assert "already exists" in run_cli("examples", "copy", "project", "model.yaml", status=1).stderr
    assert (working_directory / "model.yaml").read_text() == MODEL


WRITING_COMMANDS = [
    (["infer", "model.yaml", "--plot"], "out.svg"),
    (["sensitivity", "model.yaml", "-t", "sky", "--state", "sun", "--plot"], "out.svg"),
    (["sample", "model.yaml", "-o"], "out.csv"),
    (["convert", "model.yaml", "--bins", "4"], "out.yaml"),
]


@pytest.mark.parametrize(("arguments", "name"), WRITING_COMMANDS)
def test_output_never_replaces_the_evidence_file(working_directory, arguments, name):
    (path := working_directory / name).write_text("y: 2\n")
    assert "is an input" in run_cli(*arguments, name, "-f", f"./{name}", status=1).stderr
    assert path.read_text() == "y: 2\n"


@pytest.mark.parametrize(("arguments", "name"), WRITING_COMMANDS)
@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "Disk full"), 1)])
def test_failed_write_preserves_the_output(working_directory, monkeypatch, arguments, name, error, status):
    def raise_error(file):
        raise error

    (path := working_directory / name).write_text("previous")
    monkeypatch.setattr("os.fsync", raise_error)
    run_cli(*arguments, name, status=status)
    assert path.read_text() == "previous"
    assert {entry.name for entry in working_directory.iterdir()} == {name, "model.yaml"}


def test_infer_prints_the_plan_instead_of_the_posterior():
    arguments = ("infer", "model.yaml", "-e", "y=1", "-t", "x", "--plan")
    assert run_cli(*arguments).stdout.strip() == fb.load("model.yaml").explain_plan({"y": 1}, targets="x")
    plan = json.loads(run_cli(*arguments, "--json").stdout)
    assert plan["passes"] == ["prune_barren_variables", "apply_conjugacy"]
    assert [(part["engine"], part["targets"]) for part in plan["parts"]] == [("mesh", ["x"])]
