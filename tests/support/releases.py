"""Installing an earlier release from this repository's history, and comparing what two say."""

import subprocess
import sys
from pathlib import Path

from tests.support.components import need, own_program

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "e88709bddad7fa2178a930fe93deed961688560e"  # 0.1.0
_ONLY_WORDS = {"title", "description", "summary", "operationId", "version", "tags"}


def missing(old, new, path=""):
    """Where `new` has less than `old`. In a request, a field that has become required counts."""
    if isinstance(old, dict) and isinstance(new, dict):
        if "Body/" in path and "anyOf" in new and "anyOf" not in old:  # A request takes more.
            return min((missing(old, choice, path) for choice in new["anyOf"]), key=len)
        is_request = path.startswith("/components/") and path.endswith("Body")
        added = set(new.get("required", ())) - set(old.get("required", ())) if is_request else ()
        kept = (key for key in old if key not in _ONLY_WORDS or isinstance(old[key], dict))
        gaps = [gap for key in kept for gap in missing(old[key], new.get(key), f"{path}/{key}")]
        return [*gaps, *(f"{path}/required/{name}" for name in added)]
    if isinstance(old, list) and isinstance(new, list):
        return [path for item in old if all(missing(item, other, path) for other in new)]
    return [] if old == new else [path]


def install(commit, folder):
    """Installs a commit with the dependencies that it locked, and returns the `bin` folder."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, f"a clone whose history has {commit:.7}")
    source, venv, uv = folder / "source", folder / "venv", own_program("uv")
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    options = ["--python", venv, "--compile-bytecode", "-c", source / "requirements.lock"]
    subprocess.run([uv, "pip", "install", "--quiet", *options, f"{source}[postgres]"], check=True)
    return venv / "bin"
