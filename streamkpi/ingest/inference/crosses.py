"""Tells `--segment country,app`, which is a cross, from a column with a comma in its name."""

import re

from streamkpi.config.schema import Config
from streamkpi.ingest.inference.sample import take_sample
from streamkpi.ingest.source import Source

_FIELD = re.compile(r"""(?:\["(?:[^"\\]|\\.)*"\]|\[[^]]*\]|[^,])+""")


def split_at_commas(text: str) -> list[str]:
    """A comma inside a path's brackets is part of the path."""
    fields = _FIELD.findall(text)
    return list(dict.fromkeys(map(str.strip, fields))) if len(fields) > 1 else [text]


def segment_meant(text: str, source: Source, config: Config) -> list[str]:
    if len(fields := split_at_commas(text)) > 1 and source.may_be_sampled:
        sample = take_sample(source, config, "predictions", [text], lambda name: False)
        return [text] if text in sample.cells else fields
    return fields
