import errno
import os
import re

import pytest

from manyfit.atomic import write_atomically


def test_file_is_replaced_only_when_the_block_ends(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert [child.read_text() for child in tmp_path.iterdir()] == ["new"]


def test_full_disk_names_the_path_and_keeps_the_existing_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    with (
        pytest.raises(OSError, match=re.escape(str(path))),
        write_atomically(path) as temporary_path,
    ):
        temporary_path.write_text("partial")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [child.read_text() for child in tmp_path.iterdir()] == ["old"]
