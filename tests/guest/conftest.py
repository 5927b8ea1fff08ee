import shutil

import pytest

from tests.guest.jobs import SAVER
from tests.guest.machine import ADD_ACCOUNTS, TREE, Guest
from tests.support.components import need


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    """A guest with its accounts, in which nothing of Stoker's runs yet."""
    need(TREE.exists() and shutil.which("qemu-system-x86_64"), "the guest of `make test-all`")
    folder = tmp_path_factory.mktemp("guest")
    guest = Guest(folder)
    try:
        guest.wait_for_boot()
        guest.root(ADD_ACCOUNTS)
        guest.write("/opt/saver.py", SAVER)
        guest.root("chmod 1777 /data")
        yield guest
    finally:
        guest.close()
        shutil.rmtree(folder)
