"""Who is asking, what they may do, and the record of what they did."""

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum

from stoker.errors import Refused

EVERYONE = ""  # the owner of a shared secret


class Role(StrEnum):
    ADMIN = "admin"
    USER = "user"
    READ_ONLY = "read-only"
    WORKER = "worker"


class Use(StrEnum):
    """Each kind of token is accepted in one place only."""

    BEARER = "bearer"
    SESSION = "session"  # a browser's cookie
    EMBED = "embed"  # the address of one chart


@dataclass(frozen=True, slots=True, kw_only=True)
class Token:
    """Only a digest is kept. A token is 256 random bits, so a slow hash would add nothing."""

    id: int
    name: str  # of the user that it stands for
    role: Role
    digest: str
    created_at: float
    created_by: str
    revoked_at: float | None = None
    use: Use = Use.BEARER
    parent_id: int | None = None  # the bearer token that it is revoked with
    expires_at: float | None = None
    subject: str | None = None  # all that it opens, where that is one thing

    def is_valid(self, now: float) -> bool:
        return self.revoked_at is None and (self.expires_at is None or now < self.expires_at)


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role
    token: Token | None = None  # None for someone whom the socket has identified
    on_this_host: bool = False
    pid: int | None = None  # of the process at the other end of a Unix socket

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    def speaks_for(self, user: str) -> bool:
        return self.is_admin or (self.name == user and self.role is not Role.WORKER)


@dataclass(frozen=True, slots=True, kw_only=True)
class Secret:
    owner: str
    name: str
    ciphertext: str
    updated_at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditEntry:
    at: float
    user: str
    token_id: int | None
    action: str
    detail: str


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def check_name(name: str, what: str) -> str:
    """For users and workers, whose names end up in paths, tables and shell commands."""
    if not re.fullmatch(r"\w[\w.@-]{0,99}", name) or len(name.encode()) > 200:
        raise Refused(
            f"{name[:80]!r} cannot be the name of {what}. Use up to 100 letters, digits, dots, "
            "dashes and underscores, starting with a letter or digit."
        )
    return name
