from daskcluster.cli.terminal import print_summary


def summary(columns):
    return {
        "path": "out",
        "method": "gmm",
        "noise_weight": None,
        "k": 1,
        "columns": columns,
        "standardized": False,
        "levels": {},
        "transforms": {},
        "n_incomplete": None,
        "n_rows": 1234,
        "n_dropped": 5,
        "refit": None,
        "drift": [],
        "scores": {"criterion": "bic", "bic": 57270478.25},
        "sweep": [
            {"k": 1, "bic": 57270478.25, "converged": True, "best": True},
            {"k": 2, "bic": None, "converged": False, "best": False},
        ],
        "components": [
            {"cluster": 0, "weight": 1.0, "size": 1234, "centre": [1000.25 + i for i in range(len(columns))]}
        ],
    }


def test_names_are_never_markup_or_terminal_codes(capsys):
    print_summary(summary(["[/bold]", ":smile:", "\x1b[2J"]))
    text = capsys.readouterr().out
    assert text.count("[/bold]") == text.count(":smile:") == text.count(r"\x1b[2J") == 2
    assert "\x1b" not in text


def test_a_wide_table_continues_below_and_loses_no_digit(capsys):
    print_summary(summary([f"a_long_column_name_{i}" for i in range(40)]))
    words = capsys.readouterr().out.split()
    assert all(f"{1000.25 + i}" in words for i in range(40))


def test_the_sweep_marks_the_best_and_the_unconverged(capsys):
    print_summary(summary(["a"]))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["1", "57,270,478.2", "best"] in lines
    assert ["2", "-", "not", "converged"] in lines
