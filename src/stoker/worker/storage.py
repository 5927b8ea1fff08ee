"""What a worker keeps on disk for jobs: snapshots, workspaces and built environments."""

import os
import pwd
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from stoker.staging.folders import remove_tree
from stoker.supervisor.spool import Launch

STARTUP, SLURM = "startup", "slurm"  # folders of programs that run inside a job


class Storage:
    def __init__(self, root: str) -> None:
        self._snapshots = Path(root, "snapshots")
        self._workspaces = Path(root, "workspaces")
        self._kept = Path(root, "kept")
        self._root = root
        self._calls = Path(root, "calls")
        self._environments = Path(root, "environments")

    def snapshot(self, digest: str) -> Path:
        self._snapshots.mkdir(0o700, exist_ok=True)
        return self._snapshots / digest

    def workspace(self, name: str) -> Path:
        return self._workspaces / name

    def kept(self, workspace_name: str) -> Path:
        """An earlier attempt's files, from their download until they are in the workspace."""
        self._kept.mkdir(0o700, exist_ok=True)
        return self._kept / workspace_name

    def kept_digest(self, workspace_name: str) -> Path:
        """Names the kept files that the workspace has, or has gone on from."""
        return self.kept(f"{workspace_name}.sha256")

    def inputs(self, attempt_id: str) -> Path:
        """A folder with an archive for each `--input`."""
        return Path(self._root, "inputs", attempt_id)

    def call(self, attempt_id: str) -> Path:
        return self._calls / attempt_id

    def copy_of(self, programs: str) -> str:
        """Other accounts and containers may not be able to read ours."""
        (folder := Path(self._root, programs)).mkdir(exist_ok=True)
        folder.chmod(0o755)
        for file in Path(__file__).with_name("launch").glob(f"{programs}/*.py"):
            draft = Path(shutil.copyfile(file, folder / "draft"))
            draft.chmod(0o444)
            draft.rename(folder / file.name)
        return str(folder)

    def environments(self, user: str) -> Path:
        return self._environments / user

    def sweep(self, unused_since: float, running: Collection[Launch]) -> None:
        stagings = [staging for launch in running if (staging := launch.get("staging"))]
        in_use = {path for s in stagings for path in (s["workspace"], s["environments"])}
        in_use |= {str(self._kept / Path(path).name) for path in in_use if path}
        old = [*self._snapshots.glob("*"), *self._workspaces.glob("*"), *self._kept.glob("*")]
        old += [path for path in self._environments.glob("*/*") if path.suffix != ".lock"]
        for path in old:
            with suppress(OSError):
                if (
                    path.lstat().st_mtime < unused_since
                    and not {str(path), str(path.parent)} & in_use
                ):
                    _remove(path)


def hand_over(folder: Path, account: pwd.struct_passwd | None) -> str:
    """Makes a folder that is the account's alone, in one that it can only pass through."""
    folder.parent.mkdir(exist_ok=True)
    folder.parent.chmod(0o711 if account else 0o700)
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(0o700)
    os.utime(folder)
    if account:
        os.chown(folder, account.pw_uid, account.pw_gid)
    return str(folder)


def _remove(path: Path) -> None:
    if not stat.S_ISDIR(path.lstat().st_mode):
        path.unlink()
        return
    # Renamed first, so that a retry never finds half of it.
    remove_tree(path.rename(path.with_name(f"{path.name}~")))
