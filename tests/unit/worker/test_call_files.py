"""A function's result on a disk that is full."""

from pathlib import Path

import pytest

from stoker.calls import files


def test_a_result_waits_for_room_but_not_for_ever(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    full, result = Path("/dev/full"), tmp_path / "result"
    places = [result, full, full]
    files.once_there_is_room(lambda: places.pop().write_text("whole"))
    assert result.read_text() == "whole"
    assert capsys.readouterr().err.count("the disk is full") == 1
    with pytest.raises(OSError, match="No space"):
        files.once_there_is_room(lambda: full.write_text("whole"))
