"""The local provider, which hangs, fails or changes its price while a file says so."""

import os
import time
from dataclasses import replace
from pathlib import Path

from stoker.providers.local import Local

MOODS = Path(os.environ["TEST_MOODS"])


class Moody(Local):
    def offers(self):
        self._heed()
        price = float((MOODS / "price").read_text()) if (MOODS / "price").exists() else 1.0
        return [
            replace(offer, hourly_price=price * self.settings.gpus) for offer in super().offers()
        ]

    def machines(self):
        self._heed()
        return super().machines()

    def terminate(self, provider_id):
        self._heed()
        super().terminate(provider_id)

    def _heed(self):
        while (MOODS / "hang").exists():
            (MOODS / "hanging").touch()
            time.sleep(0.05)
        if (MOODS / "down").exists():
            raise OSError("the provider is down")
        if self.context.credentials.get("session_token") and (MOODS / "expired").exists():
            raise OSError("the token has expired")
