"""Rejected records, as text or JSON."""

import json

from streamkpi.errors import counted, printable
from streamkpi.ingest.validation.rejects import Reject


def as_text(latest: list[Reject], total: int) -> str:
    if not latest:
        return "No record has been rejected.\n"
    lines = [
        f"{printable(place)}: {printable(reason)}\n    {printable(text)}\n"
        for place, reason, text in latest
    ]
    if total > len(latest):
        lines.append(f"\nThe latest {len(latest):,} of {counted(total, 'rejected record')}.\n")
    return "".join(lines)


def as_json(latest: list[Reject], total: int) -> str:
    rejects = [{"position": place, "reason": why, "text": text} for place, why, text in latest]
    return json.dumps({"rejected": total, "rejects": rejects}, indent=2) + "\n"
