"""Secrets are encrypted with a key that is kept in a file, and never in the database."""

import hmac
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stoker.errors import Refused
from stoker.textfiles import write_atomically

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


class Vault:
    """Encrypts secrets.

    It loads its library on first use, as most personal daemons never need it.
    """

    def __init__(self, key_file: Path) -> None:
        self._key_file = key_file

    def sign(self, text: str) -> str:
        """A signature that is the same each time, and that no one can make without the key."""
        self._make_key()
        return hmac.new(self._key_file.read_bytes(), text.encode(), "sha256").hexdigest()

    def seal(self, value: str) -> str:
        self._make_key()
        return self._cipher.encrypt(value.encode(errors="surrogateescape")).decode()

    def open(self, ciphertext: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher.decrypt(ciphertext).decode(errors="surrogateescape")
        except InvalidToken:
            raise self._wrong_key() from None

    @cached_property
    def _cipher(self) -> "Fernet":
        from cryptography.fernet import Fernet

        try:
            return Fernet(self._key_file.read_bytes())
        except (OSError, ValueError):
            raise self._wrong_key() from None

    def _make_key(self) -> None:
        from cryptography.fernet import Fernet

        if not self._key_file.exists():
            write_atomically(self._key_file, Fernet.generate_key().decode(), private=True)

    def _wrong_key(self) -> Refused:
        return Refused(
            f"The server's {self._key_file.name} is missing, or is not the one that the secret was "
            "stored with. Restore that file, or set the secret again."
        )
