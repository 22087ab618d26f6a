"""Ids that derive from what they name, so that importing again gives the same ones. They must never change."""

import hashlib
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def derived_ids(at: datetime, seed: bytes, count: int) -> list[str]:
    """UUIDv7s with the time `at`, so that they sort like it, and 74 bits each from a hash of `seed`."""
    time = f"{max((at - EPOCH) // _MILLISECOND, 0):012x}"
    head = f"{time[:8]}-{time[8:]}-7"
    digits = hashlib.shake_256(seed).hexdigest(10 * count)
    parts = (digits[n : n + 20] for n in range(0, 20 * count, 20))
    return [f"{head}{part[:3]}-{'89ab'[int(part[3], 16) & 3]}{part[4:7]}-{part[7:19]}" for part in parts]
