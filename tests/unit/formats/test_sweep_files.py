"""Tables as spreadsheets save them, and filling commands."""

import json
import os
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.client.sweeps import expand, read_axis, read_lines, read_table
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
        "lr,0.5,model_name,a\nlr,model_name\n0.1,é b\n0.2,c",
        "```csv\nlr,model_name\n0.1,é b\n\n\ufefflr,model_name\n0.2,c\n```\n",
        "lr\u200b,Model\xa0(name)\n0.1,é b\n0.2,c",
        "| lr | model_name |\n| ---: | --- |\n| 0.1 | é b |\n| 0.2 | c |\n",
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
        ("lr,model_name\n1,a\nmodel_name,lr\nb,2", "Line 3 .* another order"),
        ("lr,model_name\n1,a\n\nmodel_name,lr\nb,2", "Line 1 or line 4 .* header"),
        ("lr,model_name\n", "gives 0 jobs"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(Refused, match=cause):
        read(tmp_path, text)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: ((tmp_path / "f").write_text(text), "f")[1]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("lr,ablation\n0.1,none\n0.2,lr\n0.3,dropout", "0.1 0.2 0.3"),
        ("lr,ablation\n0.1,none\n\n0.2,lr\n", "0.1 0.2"),
        ("lr,ablation\nlow,none\nhigh,LR\n", "low high"),
        ("lr,note\n0.1,wd|lr\n0.2,a;lr\n", "0.1 0.2"),
        ("lr,seed\nwd,1\nlr,2\n", "wd lr"),
        ("lr\nlr;seed\n0.1;1\n", "0.1"),
        ("swept,lr\n\nlr,seed,note\n0.1,1\n", "0.1"),
        ("lr,0.5\nseed,3\n\nlr,seed\n0.1,1\n", "0.1"),
        (",lr,note\n,0.1,a\n,lr,note\n,0.2,b\n", "0.1 0.2"),
    ],
)
def test_neither_a_value_nor_a_title_is_taken_for_the_header(saved, text, values):
    assert read_table(saved(text), {"lr"}).rows == [[value] for value in values.split()]


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.sampled_from(["lr", "wd", "a", "0.1", "2"])] * 2), min_size=1))
def test_a_plain_table_gives_each_of_its_rows(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_text("lr,ablation\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert read_table(str(path), {"lr"}).rows == [[a] for a, _ in rows]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("a,b\n1,x\xa0y\n2,\u200bz", r"line 2 of f has a no-break space \(U\+00A0.* 1 later line"),
        ('a,b\n1,"0,001"', "line 2 of f has 0,001"),
        ("a;b\n1;40.000", "line 2 of f has 40.000 for b.* write 40000"),
        ("a,b\nx,1\nTotal,1", "line 3 of f looks like a total"),
        ("a,b\n1,2\nA,c", "line 3 of f has a for a"),
        ("a,b\n-,(s)\n1,2", "line 2 of f looks like a row of units"),
        ("a;b\n1;1.125\n2;0.5", None),
        ('a,b\n1.125,"128,256"\n👩\u200d🔬,"0,1"', None),
    ],
)
def test_a_doubtful_cell_is_passed_on_with_a_warning(saved, text, warning):
    notes = []
    assert len(read_table(saved(text), {"a", "b"}, notes.append).rows) == text.count("\n")
    assert_warned(notes, warning)


def assert_warned(notes, warning):
    assert [bool(re.search(warning or "", note)) for note in notes] == [True] * bool(warning), notes


@pytest.mark.parametrize(
    ("listed", "values"),
    [
        ("[1,2],[3,4]", ["[1,2]", "[3,4]"]),
        ("(1, 2), (3,)", ["(1, 2)", "(3,)"]),
        ('{"a":[1,2],"b":"}"},{}', ['{"a":[1,2],"b":"}"}', "{}"]),
        ("[0,1),[1,2)", ["[0,1)", "[1,2)"]),
        ('"a,b", "say ""hi""",c', ["a,b", 'say "hi"', "c"]),
        ("'a cat, sitting','a dog'", ["a cat, sitting", "a dog"]),
        ("\"'a,b'\",+x='c,d'", ["'a,b'", "+x='c,d'"]),
        ("it's,ada's,5\",:),:(", ["it's", "ada's", '5"', ":)", ":("]),
        (r"a\,b,c\d", ["a,b", r"c\d"]),
        ("a\n\nb,\r\nc,", ["a", "b", "c"]),
        ("000,001,010", ["000", "001", "010"]),
        ("1e-3", ["1e-3"]),
        ('"a b"', ["a b"]),
    ],
)
def test_values_are_split_outside_brackets_and_quotes(listed, values):
    notes = []
    assert (read_axis(f"x={listed}", notes.append).rows, notes) == ([[v] for v in values], [])


@given(st.lists(st.lists(st.one_of(st.integers(), st.text("a,]\\ ", max_size=3))), min_size=1))
def test_each_list_is_one_value(lists):
    values = [json.dumps(one).replace("\\,", ",") for one in lists]
    assert read_axis("x=" + ",".join(values)).rows == [[value] for value in values]


@pytest.mark.parametrize(
    ("listed", "warning"),
    [
        *((one, "gives one value") for one in ("[1,2]", "range(1,5)", "1 2", "1;2", "1-5", "1..5")),
        ("1\uff0c2", "gives one value"),
        ("0,001,0,01", "has 0,001"),
        ("500,10,000", "has 10,000"),
        ("1,2\u200b", "zero width space"),
    ],
)
def test_a_doubtful_list_is_warned_of(listed, warning):
    notes = []
    read_axis(f"x={listed}", notes.append)
    assert_warned(notes, warning)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("x=[1,2],[3,4 echo {x}", "bracket that is not closed"),
        ('x="a,b echo {x}', "quote that does not end"),
        ("x=1,,2 echo {x}", "NAME=A,B"),
        ("x=0.1, 0.2 echo {x}", "'0.2' would be the program"),
        ("x=a, b, c echo {x}", "'b,' would be the program"),
        ("x=1 x=2 echo {x}", "'x=2' would be the program"),
    ],
)
def test_a_broken_list_is_refused(words, cause):
    axis, *command = words.split()
    with pytest.raises(Refused, match=cause):
        expand({"sweep": [axis]}, command)


def test_a_backslash_continues_a_command_but_not_a_comment(saved):
    text = "```sh\n# old \\\na \\ \n b\nc \\\\\n\ufeffd \\\n```"
    assert read_lines(saved(text)) == [["a  b"], ["c \\\\"], ["d"]]


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("train\xa0--lr 1", "line 4 of f has a no-break space"),
        ("train \u2013lr 1", "line 4 of f has an en dash"),
        ("train --name=\u201ca b\u201d", "line 4 of f has a left double quotation mark"),
        ("python -c 'a", "line 4 of f has a quote that is not closed"),
        ("say \"it's \u201cé\u201d \u2013 ok\"\t\\' # Ada's", None),
    ],
)
def test_a_doubtful_command_is_passed_on_with_a_warning_of_its_line(saved, line, warning):
    notes = []
    options, _ = expand({"from_file": saved(f"# all\na \\\n b\n{line}\n")}, [], notes.append)
    assert options["sweep"]["rows"] == [["a  b"], [line]]
    assert_warned(notes, warning)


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


@pytest.mark.parametrize(
    ("rows", "values", "warning"),
    [
        ("0.1,32\n# 0.2,64\n  # too slow, by far, sadly", ["0.1"], "Skipped line 3 of f.* 1 more"),
        ("0.1,32\n#0.2,64", ["0.1", "#0.2"], "line 3 of f has #0.2"),
        ('red,1\n#ff0000,2\n"# 1",3', ["red", "#ff0000", "# 1"], None),
        ("#cats,1\n#dogs,2", ["#cats", "#dogs"], None),
        ('"[1,2]",1\n"(",")"\n:(,2', ["[1,2]", "(", ":("], None),
    ],
)
def test_a_comment_is_no_job_but_a_colour_is(saved, rows, values, warning):
    notes = []
    assert read_table(saved(f"a,b\n{rows}"), {"a"}, notes.append).rows == [[v] for v in values]
    assert_warned(notes, warning)


@pytest.mark.parametrize("row", ["0.1,[1,2]", "0.1,(1, 2)", "f(1,2),3", "0.1,[[1],[2]]"])
def test_a_list_that_is_split_between_cells_is_refused(saved, row):
    with pytest.raises(Refused, match=r"Line 2 of f .* double quotes"):
        read_table(saved(f"lr,layers,note\n{row}"), {"lr", "layers"})


@pytest.mark.parametrize("word", ["{lr:.2f}", "{lr!r}", "{lr*2}", "{seed:03d}"])
def test_a_placeholder_with_a_format_is_refused(saved, word):
    options = {"sweep": ["lr=1,2"], "sweep_file": saved("n,seed\n1,2")}
    with pytest.raises(Refused, match=f"{re.escape(word)} would not be filled"):
        expand(options, ["echo", "{lr}", "{n}", word])
    assert expand(options, ["echo", "{lr}", "{n}", "{ lr:.2f}", "{lr: 1}", "{loss:.2f}"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("#!/bin/bash\na\nb", 1),
        *((f"a\n{one}\nb", 2) for one in ("cd sub", "export A=1", "A='b c'", "conda activate x")),
        ("for n in 1 2; do\n a $n\ndone", 1),
        ("a\nfi", 2),
        ("cd sub && a\nA=1 b\nexport A=1; c\nfor n in 1; do a; done\ndone.sh\necho to do", None),
    ],
)
def test_a_shell_script_given_as_a_file_of_commands_is_warned_of(saved, text, line):
    notes = []
    read_lines(saved(text), notes.append)
    assert_warned(notes, line and f"f looks like a shell script, as line {line} .* bash f")
