"""Tables as spreadsheets save them, and filling commands."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.client.sweeps import read_table
from stoker.errors import Refused
from stoker.model.sweeps import fill_command, variables


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_table(str(tmp_path / "t.csv"), {"lr", "model_name"})


@pytest.mark.parametrize(
    "text",
    [
        "lr,model_name\n0.1,é b\n0.2,c",
        "\ufefflr,model_name\r\n0.1,é b\r\n0.2,c\r\n",
        "LR;Model name;by Ada\nlr;model_name\n0.1;é b\n0.2;c",
        "sep=;\nlr;model_name;\n0.1;é b;\n;;\n0.2;c;\n",
        'lr\n\nRuns, by lr\n,LR, Model name ,notes\n,0.1, "é b",x\n\n,0.2,c\n',
        "lr\tmodel_name\r0.1\té b\rlr\tmodel_name\r0.2\tc\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_form_gives_the_same_jobs(tmp_path, text, encoding):
    text = text.removeprefix("\ufeff") if encoding == "utf-16" else text
    assert read(tmp_path, text, encoding) == (["lr", "model_name"], [["0.1", "é b"], ["0.2", "c"]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lr;model_name\n0,1;a", "Line 2 .* decimal comma"),
        ("lr,model_name,,\n0,1,a,", "Line 2 .* more values"),
        ("lr,model_name\n0,1,a", "Line 2 .* more values"),
        ("lr,model_name\n1,a\nTotal,", "Line 3 .* no value for model_name"),
        ('lr,model_name\n1,"a\n2,b', "Check its quotes"),
        ("lr,model\n1,a", "Nothing fills {model_name}: .* only lr and model"),
        ("1,a\n2,b", "no header that names lr and model_name"),
        ("lr,model_name\n", "gives 0 jobs"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(Refused, match=cause):
        read(tmp_path, text)


@settings(max_examples=60)
@given(
    st.text("a $`'\"\\;*{}x\n(", max_size=8),
    st.lists(
        st.sampled_from(
            [
                ("{x}", None),
                ("'{x}'", None),
                ('"{x}"', None),
                (r"\"", '"'),
                ("'\\'", "\\"),
                ('"\'"', "'"),
            ]
        ),
        min_size=1,
    ),
)
def test_a_shell_reads_any_value_back_as_it_was(value, pieces):
    values = {"x": value}
    [script] = fill_command(["printf %s " + "".join(text for text, _ in pieces)], values)
    printed = subprocess.check_output(
        ["sh", "-c", script], env=os.environ | variables(values), text=True
    )
    assert printed == "".join(meaning or value for _, meaning in pieces)
