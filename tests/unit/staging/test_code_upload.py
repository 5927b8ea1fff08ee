"""Archives, snapshots, masking, copies of logs and git addresses."""

import glob
import io
import os
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import archives
from stoker.client.contents import Contents
from stoker.client.omissions import describe_omissions, describe_unpushed
from stoker.client.snapshots import list_files
from stoker.errors import Refused, StokerError
from stoker.git import check_url, split_ref
from stoker.logs.masking import Masker
from stoker.logs.reader import end_of_log
from stoker.logs.writer import LogWriter
from stoker.staging import results
from stoker.staging.folders import copy_tree, remove_tree
from tests.support.components import git
from tests.unit.logs.test_logs import read_all


def fill(folder, *names, text=""):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def packed(folder):
    out = io.BytesIO()
    archives.pack(str(folder), archives.walk(str(folder)), out)
    return out.getvalue()


def test_a_folder_comes_back_as_it_was_and_packs_the_same_whenever_it_was_saved(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    fill(source, "a/b.py", "ü \n", os.fsdecode(b"\xff"), "run.sh", text="x")
    (source / "run.sh").chmod(0o700)
    (source / "empty").mkdir()
    (source / "data").symlink_to("/mnt/data")
    first = packed(source)
    copy.mkdir()
    archives.unpack(io.BytesIO(first), str(copy))
    assert packed(copy) == first
    assert (os.access(copy / "run.sh", os.X_OK), os.readlink(copy / "data")) == (True, "/mnt/data")
    with pytest.raises(StokerError, match="incomplete"):
        archives.check_whole(io.BytesIO(first[:-4]))


PATHS = st.sampled_from(["a", "a/x", "b", "b/a/x", "..", "../out/x", "../out", "OUT", "OUT/x", "."])
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE])


@given(st.lists(st.tuples(KINDS, st.sampled_from(["a", "a/x", "b"]) | PATHS, PATHS), max_size=5))
def test_no_archive_writes_outside_its_folder(entries):
    with tempfile.TemporaryDirectory() as root:
        inside, outside, data = Path(root, "in"), Path(root, "out"), io.BytesIO()
        fill(outside, "x", text="untouched")
        inside.mkdir()
        (inside / "b").symlink_to(outside)
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            for kind, name, target in entries:
                entry = tarfile.TarInfo(name.replace("OUT", str(outside)))
                entry.type, entry.linkname = kind, target.replace("OUT", str(outside))
                archive.addfile(entry)
        with suppress(StokerError, OSError):
            archives.unpack(io.BytesIO(data.getvalue()), str(inside))
        assert (sorted(os.listdir(root)), os.listdir(outside)) == (["in", "out"], ["x"])
        assert (outside / "x").read_text() == "untouched"


@pytest.mark.parametrize("in_a_repository", [False, True])
def test_a_snapshot_leaves_out_what_is_ignored(tmp_path, in_a_repository):
    sent = ["train.py", "sub/a.txt", "sub/keep.log", "local.env", "lib/m.py"]
    left = [
        "x.log",
        "data/big",
        "sub/b.tmp",
        "env/pyvenv.cfg",
        "__pycache__/x.pyc",
        "notes/n",
        "lib/m.o",
    ]
    fill(tmp_path, *sent, *left)
    fill(tmp_path, ".gitignore", text="*.log\r\n/data/\r\n*.env\r\n")
    fill(tmp_path, "sub/.gitignore", text="!keep.log\n*.tmp")
    fill(tmp_path, "lib/.gitignore", text="*.o")
    fill(tmp_path, ".stokerignore", text="\ufeffnotes/\n!local.env")
    if in_a_repository:
        for folder in (tmp_path, tmp_path / "lib"):
            git(folder, "init", "-q")
    assert {name for name in list_files(str(tmp_path)) if "ignore" not in name} == set(sent)


def test_in_a_repository_rules_from_above_apply_and_tracked_files_are_sent(tmp_path):
    git(tmp_path, "init", "-q")
    fill(tmp_path, ".gitignore", text="*.pt\nscratch/")
    fill(tmp_path, "exp/a.py", "exp/tracked.pt", "exp/other.pt", "scratch/deep/try.py")
    git(tmp_path, "add", "-f", "exp/tracked.pt")
    assert list(list_files(str(tmp_path / "exp"))) == ["a.py", "tracked.pt"]
    assert list(list_files(str(tmp_path / "scratch"))) == ["deep/try.py"]
    assert list(list_files(str(tmp_path / "scratch/deep"))) == ["try.py"]


@given(
    secrets=st.lists(st.text("ab", min_size=4, max_size=7), min_size=1, max_size=3),
    pieces=st.lists(st.text("ab ", max_size=9)),
)
def test_masking_does_not_depend_on_how_the_output_is_cut(secrets, pieces):
    def masked(parts):
        masker = Masker(secrets)
        return b"".join(masker.feed(part.encode()) for part in parts) + masker.flush()

    assert masked(pieces) == masked(["".join(pieces)])
    assert not any(secret.encode() in masked(pieces) for secret in secrets)


def test_masking_holds_back_nothing_that_cannot_be_a_secret_and_hides_single_lines():
    assert Masker(["first line\nsecond"]).feed(b"> second; step 1") == b"> ***; step 1"


@given(
    st.lists(
        st.tuples(st.integers(-20, 1), st.binary(min_size=1, max_size=40), st.booleans()),
        max_size=30,
    )
)
def test_a_copy_that_is_reopened_for_each_piece_has_each_byte_once(pieces):
    expected, end = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        gaps = 0
        for shift, data, stderr in pieces:
            offset = max(0, end + min(shift, gaps < 6))
            gaps += offset > end
            with closing(LogWriter.resume(folder, 1 << 20)) as copy:
                assert copy.offset == end
                copy.write_at(offset, data, stderr)
            expected |= {at: (byte, stderr) for at, byte in enumerate(data, offset) if at >= end}
            end = max(end, offset + len(data))
        assert read_all(Path(folder)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://host/lab/repo.git", ("https://host/lab/repo.git", None)),
        ("https://ada@host/repo@feature/x", ("https://ada@host/repo", "feature/x")),
        ("git@host:lab/repo.git", ("git@host:lab/repo.git", None)),
        ("git@host:lab/repo.git@v1", ("git@host:lab/repo.git", "v1")),
        ("/srv/repo@abc1234", ("/srv/repo", "abc1234")),
    ],
)
def test_a_ref_is_told_from_a_user(text, expected):
    assert split_ref(text) == expected
    check_url(expected[0])


@pytest.mark.parametrize(
    "url",
    ["https://ada:pw@host/r", "ext::sh -c x", "--upload-pack=x", "ssh://-oX/r", "http://[x/r"],
)
def test_a_url_with_a_password_or_a_command_in_it_is_refused(url):
    with pytest.raises(Refused):
        check_url(url)


def test_a_snapshot_of_a_home_folder_holds_no_keys_or_logins(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "state [1]"))
    fill(
        tmp_path,
        ".aws/credentials",
        ".netrc",
        "state [1]/login.json",
        "p/.ssh/id",
        "p/.env",
        "a.py",
    )
    assert [path for path in list_files(str(tmp_path)) if path != "state [1]"] == ["a.py", "p/.env"]


def test_bytes_dropped_at_the_end_of_a_log_leave_a_gap_that_readers_can_see(tmp_path):
    with closing(LogWriter(str(tmp_path), 1 << 20)) as log:
        log.write(b"kept", False)
        os.dup2(full := os.open("/dev/full", os.O_WRONLY), log._log)
        os.close(full)
        log.write(b"dropped", False)
    assert (len(read_all(tmp_path)), end_of_log(tmp_path)) == (4, 11)


def deep_folder(top, levels):
    """`makedirs` would recurse."""
    for _ in range(levels):
        (top := top / "d").mkdir()
    return top


def test_a_folder_of_any_depth_is_packed_copied_and_removed_but_is_not_submitted(tmp_path):
    (source := tmp_path / "source").mkdir()
    (deep_folder(source, 1100) / "m.pt").write_text("model")
    try:
        with pytest.raises(Refused, match=f"nest over 256 deep in {source}/d/d/d,"):
            list_files(str(source))
        copy_tree(str(source), str(tmp_path / "copy"))
        out = io.BytesIO()
        wanted = {"folder": f"{tmp_path}/copy", "keep": ["**/*.pt"], "workspace": None, "limit": 9}
        results.pack(wanted, out)
        assert out.getvalue() == packed(source)
        assert archives.unpack(io.BytesIO(out.getvalue()), str(source)) == 1
    finally:
        remove_tree(source)
        remove_tree(tmp_path / "copy")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "pattern", ["*", "*.pt", "**/*.pt", "a/**", "**", "*/b/*.pt", "a/**/c/*", "out/*", "**/b"]
)
def test_a_pattern_keeps_what_glob_finds(tmp_path, pattern):
    folder, out = tmp_path / "job", io.BytesIO()
    fill(folder, "m.pt", ".h.pt", "a/m.pt", "a/b/m.pt", "a/b/c/log", "a/c/log", "../scratch/x")
    (folder / "out").symlink_to("../scratch")
    results.pack({"folder": str(folder), "keep": [pattern], "workspace": None, "limit": None}, out)
    found = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)
    expected = {path for top in found for path in archives.walk(str(folder), top.rstrip("/"))}
    with tarfile.open(fileobj=io.BytesIO(out.getvalue())) as archive:
        assert set(archive.getnames()) == expected - ({"out/x"} if pattern == "**" else set())


def test_what_stays_behind_is_named_and_clutter_is_not(tmp_path):
    project, command = tmp_path / "exp", [".venv/bin/python", "train.py", "--in=../common/a.yaml"]
    git(tmp_path, "init", "-q")
    fill(tmp_path, ".gitignore", text="data/\n*.pyc\n.DS_Store")
    fill(project, "train.py", "data/x", "a.pyc", ".DS_Store", "../common/a.yaml", "notes/n")
    fill(project, ".venv/pyvenv.cfg", ".venv/bin/python")
    fill(project, ".stokerignore", text="notes")
    os.mkfifo(project / "pipe")
    for name, target in {"configs": "../common", "x": "data/x", "fine": "train.py"}.items():
        (project / name).symlink_to(target)
    assert list(describe_omissions(Contents(str(project)), command)) == [
        "The snapshot leaves out data/ (ignored by git); pipe (pipes or sockets). "
        "To send one, add the line !PATH to .stokerignore.",
        "Warning: these links lead out of the snapshot: configs -> ../common, x -> data/x. "
        "Unless the worker has what they point to, copy that into this folder.",
        "Warning: the command names ../common/a.yaml, .venv/bin/python, which the snapshot does "
        "not hold.",
        f"The snapshot holds only exp/ of the repository {tmp_path}. If the job needs the rest, "
        "submit from there.",
    ]
    remove_tree(project)
    assert list(describe_omissions(Contents(str(tmp_path)), ["cat", "common/a.yaml"])) == []


def test_a_git_job_is_told_what_its_commit_lacks(tmp_path, monkeypatch):
    git(tmp_path, "init", "-q")
    fill(tmp_path, "a.py", "b.py")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm.")
    git(tmp_path, "remote", "add", "origin", "https://host/lab/repo.git")
    monkeypatch.chdir(tmp_path)
    assert list(describe_unpushed("https://host/lab/repo", None)) == []
    fill(tmp_path, "b.py", text="edited")
    assert "version of b.py, and not" in "".join(describe_unpushed("https://host/lab/repo", None))
    assert list(describe_unpushed("https://host/lab/other", None)) == []
