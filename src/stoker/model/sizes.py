"""How much VRAM to book for a job, and how much of a booking its framework may take."""

import math

from stoker.model.units import GIB, MIB

# Kept back on a shared card, beside the driver's own reserve, for what no process is charged with.
CARD_MARGIN_BYTES = 256 * MIB

# The driver charges a process for its CUDA context and kernels, which no allocator counts.
CONTEXT_ROOM_BYTES = GIB

_HEADROOM = 1.2


def booking_for(peak_bytes: int) -> int:
    """Whole GiB, with room for a run that differs a little, and an allocator's limit above it."""
    return math.ceil(max(peak_bytes * _HEADROOM, peak_bytes + CONTEXT_ROOM_BYTES) / GIB) * GIB


def allocator_limit(booking_bytes: int) -> int:
    """A small booking keeps half, since it can be meant only for a small context."""
    return booking_bytes - min(CONTEXT_ROOM_BYTES, booking_bytes // 2)


def jobs_per_card(booking_bytes: int, card_bytes: int) -> int:
    """An estimate, for a card whose reserve is not at hand."""
    return (card_bytes - GIB) // booking_bytes
