import csv
import gzip
import io
import signal

import polars
import pytest
import scipy.linalg
import threadpoolctl
from click.testing import CliRunner

from finebayes.batch import stream
from finebayes.batch.executors import start_process_pool
from finebayes.batch.job import Job
from finebayes.cli.main import main
from finebayes.io.spreadsheet import escape_formulas


def run_batch(model, text, *arguments):
    table = model.with_name("rows.csv")
    table.write_bytes(text if isinstance(text, bytes) else text.encode())
    return CliRunner().invoke(main, ["batch", str(model), str(table), *map(str, arguments)])


def get_column(result, name):
    assert result.exit_code == 0, result.output
    return [row[name] for row in csv.DictReader(io.StringIO(result.stdout))]


def get_numbers(result, name):
    return [float(cell) for cell in get_column(result, name)]


@pytest.mark.parametrize(
    "text",
    [
        "test,rash\npos,\n,\nneg,NA\n",
        "\ufeffTest; RASH \r\npos;\r\n;\r\n\r\nneg;NA\r\n\r\n",
        'Clinic export, May\n\n"test"\t"rash"\t\npos\t\nNA\tnull\t\n neg \tNA',
        "sep=;\ntest;rash\npos;\n;\nneg;NA\n",
        ",test,rash\n0,pos,\n1,,\n2,neg,NA\n",
        "test\npos\n\nneg\n\n",
    ],
)
def test_csv_dialects(clinic, text):
    assert get_numbers(run_batch(clinic, text, "-t", "ill"), "ill=yes") == pytest.approx([1 / 3, 0.1, 1 / 73])


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("y,z\n1200.5,\n-600,\n", []),
        ("y;z\n1.200,5;\n-600;\n", []),
        ('y,z\n"1,200.5",\n-600,\n', []),
        ("y\n1 200,5\n-600\n", []),
        ("y;z\n1.200;\n-600,5;\n", []),
        ("y;z\n1,200;\n-600;\n", ["--decimal", "point"]),
    ],
)
def test_decimal_marks(gauge, text, arguments):
    assert get_numbers(run_batch(gauge, text, "-t", "x", *arguments), "x.mean") == pytest.approx(
        [600, -300], abs=1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y;z\n1.200;3\n", "--decimal"),
        ("y,z,id\n1,2,3\n", "--keep 'id'"),
        ("y,z\n1,2\n".encode("utf-16"), "UTF-8"),
        ("y,z\n1,2\n".encode("utf-16-le"), "UTF-8"),
        ('"y,z\n1,2\n', "quotation mark"),
        ("y,z\n1,2\n3,é".encode()[:-1], "truncated"),
        ("\n\n", "empty"),
        ("y,z\nfar,1\n", "No row has an answer"),
    ],
)
def test_invalid_table_gives_an_error_that_names_the_cause(gauge, text, message):
    result = run_batch(gauge, text)
    assert result.exit_code == 1 and message in result.stderr


def test_invalid_rows_keep_their_position(clinic):
    result = run_batch(clinic, "id,test\na,pos\nb,pos,extra\nc,maybe\nd,pos\n", "-t", "ill", "--keep", "id")
    assert get_column(result, "id") == list("abcd")
    assert [bool(cell) for cell in get_column(result, "ill=yes")] == [True, False, False, True]
    assert "3 cells" in get_column(result, "problem")[1] and "maybe" in get_column(result, "problem")[2]
    assert "2 without an answer" in result.stderr


def test_empty_rows_are_dropped_only_where_a_real_row_would_have_an_id(clinic):
    assert get_column(run_batch(clinic, "id;test\n;\na;pos\n \nb;\n;\n", "--keep", "id"), "id") == ["a", "b"]
    result = run_batch(clinic, "rash;test\n;pos\n \n;\n")
    assert get_numbers(result, "ill=yes") == pytest.approx([1 / 3, 0.1]) and "1 of them" in result.stderr


def test_text_cannot_act_as_a_formula(tmp_path):
    (model := tmp_path / "m.yaml").write_text('nodes: {"@a": {states: [u, v], table: [0.5, 0.5]}}')
    result = run_batch(model, "@a,=id\nu,=1+1\nu,-3\nu,+cmd\n", "--keep", "=id")
    assert get_column(result, "'=id") == ["'=1+1", "-3", "'+cmd"]
    assert get_numbers(result, "'@a=u") == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "safe"), [("\t=x", "\t'=x"), ("a;=b", "a;'=b"), ("a-b", "a-b"), ("-1e3", "-1e3")]
)
def test_escape_formulas(text, safe):
    assert escape_formulas(text) == safe


def test_parquet_in_and_out(clinic, tmp_path):
    table, output = tmp_path / "rows[1].parquet", tmp_path / "out.parquet"
    polars.DataFrame({"id": [7, 8], "test": ["pos", None]}).write_parquet(table)
    result = CliRunner().invoke(main, ["batch", str(clinic), str(table), "-o", str(output), "--keep", "id"])
    assert result.exit_code == 0, result.output
    results = polars.read_parquet(output)
    assert results["id"].to_list() == [7, 8] and results["ill=yes"].to_list() == pytest.approx([1 / 3, 0.1])
    table.write_text("test\npos\n")
    result = CliRunner().invoke(main, ["batch", str(clinic), str(table)])
    assert result.exit_code == 1 and "Parquet" in result.stderr


def test_an_input_is_never_overwritten(clinic):
    result = run_batch(clinic, "test\npos\n", "-o", clinic.with_name("rows.csv"))
    assert result.exit_code == 1 and clinic.with_name("rows.csv").read_text() == "test\npos\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("name", "read_table"), [("out.csv", polars.read_csv), ("out.parquet", polars.read_parquet)]
)
def test_interrupted_run_preserves_the_output_and_resumes(
    clinic, monkeypatch, name, read_table, signal_number
):
    monkeypatch.setattr(stream, "_MAX_BLOCK_ROWS", 4)
    text = "id,test\n0,maybe\n" + "".join(f"{i},{['pos', 'neg', ''][i % 3]}\n" for i in range(1, 18))
    output, expected = clinic.with_name(name), clinic.with_name(f"expected-{name}")
    directory = clinic.with_name(f"{name}.unfinished")
    assert run_batch(clinic, text, "--keep", "id", "-o", expected).exit_code == 0
    output.write_text("previous")

    solve_vectorized, block_sizes = Job.solve_vectorized, []

    def interrupt_third_block(job, parsed):
        block_sizes.append(parsed.row_count)
        if len(block_sizes) == 3:
            signal.raise_signal(signal_number)
        return solve_vectorized(job, parsed)

    monkeypatch.setattr(Job, "solve_vectorized", interrupt_third_block)
    assert run_batch(clinic, text, "--keep", "id", "-o", output).exit_code == 130
    assert output.read_text() == "previous"
    assert read_table(directory / "rows*").equals(read_table(expected).head(8))
    if name == "out.csv":
        with (directory / "rows.csv").open("a") as file:
            file.write("8,0.12")  # a partial write by a process that was killed

    result = run_batch(clinic, text + "18,pos\n", "--keep", "id", "-o", output)
    assert result.exit_code == 1 and "unfinished run" in result.stderr

    result = run_batch(clinic, text, "--keep", "id", "-o", output)
    assert result.exit_code == 0 and "after row 8" in result.stderr
    assert "Of 18 rows, 1 without an answer" in result.stderr
    assert block_sizes[3:] == [4, 4, 2] and read_table(output).equals(read_table(expected))
    assert not directory.exists()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "text", [b"test\nmaybe\n", b"tset\npos\n", b"test\n" + b"pos\n" * 5000 + b"\xff\n"], ids=len
)
def test_failed_run_preserves_the_output(clinic, name, text):
    (output := clinic.with_name(name)).write_text("previous")
    assert run_batch(clinic, text, "-o", output).exit_code == 1
    assert output.read_text() == "previous"


def test_table_without_rows_gives_only_a_header(clinic):
    output = clinic.with_name("out.csv")
    assert run_batch(clinic, "test\n", "-t", "ill", "-o", output).exit_code == 0
    assert output.read_text() == "ill=no,ill=yes,log_evidence,problem\n"


@pytest.mark.parametrize(
    ("text", "name"),
    [(",test\na,pos\nb,neg\n", "column_1"), ("test,\npos,a\nneg,b\n", "column_2")],
)
def test_unnamed_column_is_copied_with_a_warning(clinic, text, name):
    result = run_batch(clinic, text)
    assert get_column(result, name) == ["a", "b"] and "has no header" in result.stderr


def test_late_value_in_an_unnamed_column_is_a_problem(clinic):
    problems = get_column(run_batch(clinic, ",test\n" + ",pos\n" * 1000 + "bad,pos\n"), "problem")
    assert not any(problems[:-1]) and "Line 1,002 has 'bad' in column 1" in problems[-1]


def test_kept_column_is_matched_in_any_letter_case(clinic):
    assert get_column(run_batch(clinic, "ID,TEST\na,pos\n", "--keep", "id"), "ID") == ["a"]


def test_duplicate_kept_column_is_rejected(clinic):
    result = run_batch(clinic, "id,id,test\n1,2,pos\n", "--keep", "id")
    assert result.exit_code == 1 and "unique name" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b,pos", "has 2 cells"),
        ("b", "has 1 cell,"),
        ("b,pos,,", "has 4 cells"),
        ('b,"pos,none', "quotation mark"),
        ('b,pos,"none', "quotation mark"),
        ('b,"po"s,none', "quotation mark"),
    ],
)
@pytest.mark.parametrize("last_line", ["d,neg,", 'd,"neg",'])
def test_malformed_row_does_not_affect_other_rows(clinic, line, message, last_line):
    result = run_batch(clinic, f"id,test,rash\na,pos,\n{line}\nc,,\n{last_line}\n", "--keep", "id")
    assert get_column(result, "id") == list("abcd")
    first, malformed, *others = get_column(result, "ill=yes")
    assert not malformed and list(map(float, [first, *others])) == pytest.approx([1 / 3, 0.1, 1 / 73])
    assert (
        get_column(result, "problem")[1].startswith("Line 3 ") and message in get_column(result, "problem")[1]
    )


def test_line_break_is_allowed_in_a_kept_cell_but_not_in_evidence(clinic):
    result = run_batch(clinic, 'id,test\n"a\nb",pos\nc,"pos\nd,neg\ne,pos"\n', "--keep", "id")
    assert get_column(result, "id") == ["a\nb", "c", "d", "e"]
    assert list(map(bool, get_column(result, "problem"))) == [False, True, False, True]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("id,y\na,100\nb,20", "may be truncated: line 3"),
        ('y,id\n1,"a\n2,b"\n', "joins lines 2 to 3"),
        ("id,y\na,1\nb,2\nTotal,3\n\n", "column totals"),
        ("Title\nid,y\na,1\n", "Line 2 was read as the header"),
    ],
)
def test_ambiguous_input_gives_a_warning(gauge, text, warning):
    result = run_batch(gauge, text, "--keep", "id")
    assert result.exit_code == 0 and warning in result.stderr


def test_gzip_is_read_and_truncation_is_an_error(clinic):
    table, output = clinic.with_name("rows.csv.gz"), clinic.with_name("out.csv")
    arguments = ["batch", str(clinic), str(table), "--keep", "id", "-o", str(output)]
    data = gzip.compress(("id,test\n" + "".join(f"{i},pos\n" for i in range(3000))).encode())
    table.write_bytes(data)
    assert CliRunner().invoke(main, arguments).exit_code == 0
    expected = polars.read_csv(output)
    assert len(expected) == 3000

    table.write_bytes(data[: len(data) // 2])
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1 and "truncated or corrupt after line" in result.stderr
    assert polars.read_csv(output).equals(expected)
    partial = polars.read_csv(clinic.with_name("out.csv.unfinished") / "rows.csv")
    assert len(partial) > 1000 and partial.equals(expected.head(len(partial)))


def list_thread_pools():
    scipy.linalg.inv([[1.0]])  # SciPy has its own BLAS library, which it may load late
    return threadpoolctl.threadpool_info()


def test_worker_processes_use_one_blas_thread():
    with start_process_pool(2) as (pool, _):
        libraries = pool.submit(list_thread_pools)
        assert {library["num_threads"] for library in libraries.result()} == {1}


def test_workers_give_the_same_answers(gauge):
    text = "y,z\n" + "".join(f"{50 * i},{'' if i % 3 else -i}\n" for i in range(12))
    serial, parallel = run_batch(gauge, text, "-t", "x"), run_batch(gauge, text, "-t", "x", "--workers", 2)
    assert get_numbers(parallel, "x.mean") == pytest.approx(get_numbers(serial, "x.mean"), abs=1e-6)
