import os
from pathlib import Path

import pytest

from trimtab.core.atomic_write import atomic_write
from trimtab.core.syscalls import memfd_create


def test_a_file_appears_whole_or_not_at_all():
    path = Path("x" * 255)
    with atomic_write(path, mode=0o600) as file:
        file.write(b"old")
        assert not path.exists()
    with pytest.raises(ZeroDivisionError), atomic_write(path) as file:
        file.write(b"new" * (1 // 0))
    with pytest.raises(FileExistsError), atomic_write(path, replace=False) as file:
        file.write(b"new")
    assert (list(Path().iterdir()), path.read_bytes(), path.stat().st_mode & 0o777) == ([path], b"old", 0o600)


@pytest.mark.parametrize("inherited", [False, True])
def test_a_file_in_memory(inherited):
    with os.fdopen(memfd_create("test", inherited=inherited), "rb") as file:
        assert os.get_inheritable(file.fileno()) == inherited
