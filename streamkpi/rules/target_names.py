"""Names the targets, so that each keeps its messages when [[notify]] is edited."""

import hashlib
import json
import re
from itertools import count
from typing import NamedTuple

from streamkpi.config.rules import TargetConfig
from streamkpi.state.checkpoint import MapState


class KnownTarget(NamedTuple):
    kind: str
    address: str  # a digest, since the address is secret
    match: str

    @classmethod
    def of(cls, target: TargetConfig) -> "KnownTarget":
        address = re.sub("//[^/]*@", "//", target.url)  # a password could be guessed by its digest
        digest = hashlib.sha256(address.encode()).hexdigest()[:8]
        return cls(target.kind, digest, json.dumps(target.match, sort_keys=True))


TARGETS: MapState[KnownTarget] = MapState("target", KnownTarget)  # by name, removed ones too


def named_targets(
    targets: list[TargetConfig], known: dict[str, KnownTarget]
) -> dict[str, KnownTarget]:
    """In their order. A target keeps its name as long as its address or its `match` is the same."""
    own, names = list(map(KnownTarget.of, targets)), dict[int, str]()
    for keys in (("address", "match"), ("address",), ("match",)):
        for at, target in enumerate(own):
            for name, before in known.items():
                is_alike = all(getattr(target, x) == getattr(before, x) for x in ("kind", *keys))
                if is_alike and at not in names and name not in names.values():
                    names[at] = name
    for at, target in enumerate(own):
        fresh = (target.kind + f" {number}" * (number > 1) for number in count(1))
        names.setdefault(at, next(x for x in fresh if x not in (*known, *names.values())))
    return {names[at]: target for at, target in enumerate(own)}
