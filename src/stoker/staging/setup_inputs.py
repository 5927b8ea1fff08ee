"""The files and variables that a set-up reads, as far as can be told without running it."""

import glob
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise

from stoker.staging import makefiles, shell

_LOCK_FILES = (
    "*.lock", "*-lock.*", "pylock*.toml", "requirements*.txt", "requirements*.in",
    "requirements/*.txt", "constraints*.txt", "environment*.y*ml", "pyproject.toml", "setup.py",
    "setup.cfg", ".python-version", "package.json", "pixi.toml", "uv.toml", "Pipfile",
    "Cargo.toml", "CMakeLists.txt",
)  # fmt: skip
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".pyx", ".pxd", ".rs")
_LISTS = (".txt", ".in", ".pip", ".yml", ".yaml")  # of requirements
_ELSEWHERE = (*_LISTS, ".sh", ".toml", ".lock", ".whl")  # all that counts of an absolute path
_BUILT = re.compile(r"\..*|build|dist|target|node_modules|__pycache__|.*\.(egg-info|so|o|a|log)")
_PATH = re.compile(r"[\w.*+~/-]+")
_UNKNOWN_FOLDER = re.compile(r"(\$\w+|[)}]\"?)/|file:(?!/)")  # as in $HERE/lib.sh
_EDITABLE = re.compile(r"(^|\s)(-e|--editable|develop)\b|\b(editable|develop) *= *true")
_VARIABLE = re.compile(r"(?:\$[{(#!]*|\b(?:environ(?:\.get)?|getenv|printenv)\W{1,3})(\w+)")
_OF_ONE_JOB = re.compile(
    r"STOKER_(?!SWEEP_)\w+|(OLD)?PWD|SHLVL|_|SSH_\w+|(PET_)?MASTER_PORT|\w+_VISIBLE_DEVICES"
)
_LARGEST_FOLLOWED, _LARGEST_HASHED, _MOST_FILES = 1 << 20, 1 << 30, 20_000


class Inputs:
    """Starts from the lock files and the command's words, and follows what those name in turn."""

    def __init__(self, command: str, folder: str, in_place: bool) -> None:
        self._folder, self._in_place = os.path.normpath(folder), in_place
        self._places: list[str] = []  # the folders that a relative path may start from
        self._locks, self._named, self._sources, self._written = (set[str]() for _ in range(4))
        self._unread: list[str] = []
        self._variables = set(_VARIABLE.findall(command))
        self.scripts: list[str] = []  # the text of each shell script and recipe that it may run
        self._enter(self._folder)
        self._read_shell(command, self._folder)
        while self._unread:
            self._read(self._unread.pop())

    @property
    def paths(self) -> list[str]:
        """Without what it writes, or every run in place would call for another."""
        found = self._locks | (self._named | self._sources) - self._written
        return sorted(os.path.relpath(p, self._folder) if self._owns(p) else p for p in found)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            with suppress(OSError), open(os.path.join(self._folder, path), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                digest.update(b"%b\0%d\0" % (os.fsencode(path), size))
                if size <= _LARGEST_HASHED:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def variables(self, environment: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
        """Those that it names, but for secrets and those that differ for every job."""
        return {
            name: environment[name]
            for name in sorted(self._variables & environment.keys())
            if not _OF_ONE_JOB.fullmatch(name) and environment[name] not in secrets
        }

    def _owns(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._folder}/")

    def _enter(self, place: str) -> None:
        if place not in self._places:
            self._places.append(place)
            self._add_locks(place)

    def _add_locks(self, place: str) -> None:
        found = {path for pattern in _LOCK_FILES for path in _matches(pattern, place)}
        self._unread += sorted(filter(os.path.isfile, found - self._locks))
        self._locks.update(filter(os.path.isfile, found))

    def _find(self, word: str, near: str) -> list[str]:
        """A path starts from the folder of the file that names it, or from one that is entered."""
        word = os.path.expanduser(word)
        if word.startswith("/") and not self._owns(word) and not word.endswith(_ELSEWHERE):
            return []
        return sorted({path for place in {near, *self._places} for path in _matches(word, place)})

    def _add(self, words: Iterable[str], near: str) -> None:
        for path in (path for word in sorted(set(words)) for path in self._find(word, near)):
            if os.path.isfile(path) and path not in self._named and not _is_installed(path):
                self._named.add(path)
                self._unread.append(path)

    def _add_packages(self, line: str, near: str) -> None:
        for path in (path for word in _words(line) for path in self._find(word, near)):
            if any(os.path.isfile(f"{path}/{name}") for name in _PROJECT_FILES):
                self._add_package(path, is_editable=bool(_EDITABLE.search(line)))

    def _add_package(self, package: str, is_editable: bool) -> None:
        """Python files count only where the job would otherwise import an old copy of them."""
        self._add_locks(package)
        is_whole_folder = package == self._folder
        is_current = is_editable if self._in_place else is_whole_folder
        tops = _code_in(package) if is_whole_folder else [package]
        files = islice(_files_under(tops), _MOST_FILES)
        self._sources.update(p for p in files if p.endswith(_COMPILED) or not is_current)

    def _read(self, path: str) -> None:
        text, near, name = _text_of(path), *os.path.split(path)
        self._variables.update(_VARIABLE.findall(text))
        if name == "setup.py" or name.endswith((".toml", ".cfg")):
            self._read_project(text, near)
        elif name.endswith(_LISTS):
            for line in re.sub(r"(?m)(^|\s)#.*", "", text).splitlines():
                if re.search("[./]|^-", line):  # A bare name is a package's, and not a file's.
                    self._add(_words(line), near)
                self._add_packages(line, near)
        elif name.endswith(".py") or re.match("#!.*python", text):
            self._read_python(text, near)
        elif name in makefiles.NAMES:
            pass  # It is read for the goals that make is given.
        elif name.endswith((".sh", ".bash")) or "." not in name[1:] or text.startswith("#!"):
            self.scripts.append(text)
            self._read_shell(text, near)

    def _read_project(self, text: str, near: str) -> None:
        self._add((word for word in _words(text) if word.endswith((".txt", ".in"))), near)
        for line in re.findall(r".*(?:\bpath *=|\bmembers *=|\bfile:).*", text):
            if not re.search(r"""["']\./?["']""", line):
                self._add_packages(line, near)

    def _read_python(self, text: str, near: str) -> None:
        for name in re.findall(r"""open\(["']([^"'\n]+)["'], *(?:mode=)?["'][wax]""", text):
            self._written.update(self._find(name, near))
        strings = re.findall(r"""["']([^"'\n]*\.[^"'\n]*)["']""", text)
        self._add((word for word in _words(" ".join(strings)) if "*" not in word), near)
        for module in re.findall(r"(?m)^\s*(?:from|import) +([\w.]+)", text):
            self._add(_module_files(module), near)

    def _read_shell(self, text: str, near: str) -> None:
        for command in shell.all_commands(text):
            program, arguments = command.program, command.arguments
            outputs = arguments[1:] if program in ("tee", "touch") else _values("-o", arguments)
            for word in _words(" ".join(command.outputs + outputs)):
                self._written.update(self._find(word, near))
            for word in arguments[1:] if program in ("cd", "pushd") else _values("-C", arguments):
                for place in self._find(_UNKNOWN_FOLDER.sub("./", word), near):
                    self._enter(place)
            if program not in ("echo", "printf", "rm", "ls"):
                self._read_command(command, near)

    def _read_command(self, command: shell.Command, near: str) -> None:
        line, arguments = " ".join(command.words + command.inputs), command.arguments
        self._add([*command.words, *_words(line)], near)
        for module in _values("-m", arguments):
            self._add(_module_files(module), near)
        if "setup.py" in line:
            self._add_packages(line.replace("setup.py", "."), near)
        elif {"install", "sync", "build", "wheel", "add"} & set(arguments):
            self._add_packages(line, near)
        if command.program in ("make", "gmake"):
            for name in _values("-f", arguments) or makefiles.NAMES:
                for path in self._find(name, near):
                    self._read_makefile(path, arguments[1:])

    def _read_makefile(self, path: str, goals: list[str]) -> None:
        near, text = os.path.dirname(path), _text_of(path)
        included = [p for name in makefiles.includes(text) for p in self._find(name, near)]
        self._sources.update([path, *included])
        whole = "\n".join([text, *map(_text_of, included)])
        self._variables.update(_VARIABLE.findall(whole))
        plan = makefiles.plan(whole, goals)
        if plan.commands not in self.scripts:  # A recipe may call make again.
            self.scripts.append(plan.commands)
            self._written.update(p for target in plan.targets for p in self._find(target, near))
            self._sources.update(p for p in _matches("*", near) if p.endswith(_COMPILED))
            self._read_shell(plan.commands, near)


def _words(text: str) -> list[str]:
    """Those that may be paths. `-rbase.txt` holds one."""
    words = _PATH.findall(_UNKNOWN_FOLDER.sub(" ./", text))
    return [re.sub("^-[rce]", "", word) for word in words if word.strip("*/")]


def _values(flag: str, arguments: list[str]) -> list[str]:
    return [value for name, value in pairwise(arguments) if name == flag]


def _module_files(module: str) -> list[str]:
    stem = module.strip(".").replace(".", "/")
    return [f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py"] if stem else []


def _matches(word: str, place: str) -> list[str]:
    if "*" in word and word.strip("*") and len(word) < 200 and word.count("/") < 10:
        names = glob.glob(word, root_dir=place)
    else:
        names = os.listdir(place) if word == "*" and os.path.isdir(place) else [word]
    paths = (os.path.normpath(os.path.join(place, name)) for name in names if name)
    return list(filter(os.path.exists, paths))


def _is_installed(path: str) -> bool:
    """As `.venv/bin/activate` is, which the set-up itself may have made."""
    prefix = os.path.dirname(os.path.dirname(path))
    return any(os.path.exists(f"{prefix}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))


def _text_of(path: str) -> str:
    """Only paths are looked for in it, and without its NULs UTF-16 has those as ASCII does."""
    with suppress(OSError), open(path, "rb") as file:
        data = file.read(_LARGEST_FOLLOWED)
        if b"\0\0" not in data:
            return data.replace(b"\0", b"").decode("utf-8-sig", "ignore").replace("\r", "")
    return ""


def _code_in(project: str) -> list[str]:
    """A project's own folder also holds data, results and scripts, none of which is installed."""
    described = " ".join(_text_of(f"{project}/{name}") for name in _PROJECT_FILES)
    named = {"src", "csrc", *re.findall(r"\w+", described.replace("-", "_"))}
    return [
        path
        for path in _matches("*", project)
        if os.path.isfile(f"{path}/__init__.py")
        or path.endswith(_COMPILED)
        or (_is_code(path) and os.path.basename(path).removesuffix(".py") in named)
    ]


def _is_code(path: str) -> bool:
    inside = (p for pattern in ("*", "*/*") for p in islice(glob.iglob(pattern, root_dir=path), 99))
    return path.endswith(".py") or any(name.endswith((".py", *_COMPILED)) for name in inside)


def _files_under(tops: list[str]) -> Iterator[str]:
    """Without environments, and without what building a package leaves in it."""
    pending = sorted(tops)
    while pending:
        path = pending.pop()
        if os.path.isfile(path):
            yield path
        elif not os.path.exists(f"{path}/pyvenv.cfg") and (
            path in tops or not os.path.islink(path)
        ):
            with suppress(OSError):
                names = sorted(os.listdir(path))
                pending += (f"{path}/{name}" for name in names if not _BUILT.fullmatch(name))
