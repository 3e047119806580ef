"""Monitors that send their alerts to a target."""

from streamkpi import Monitor
from support.alerts import FLOOR

NASTY = '<!channel> & "x"\n\x1b[31m{{ . }}'


def monitor_for(url, kind="webhook", target=None, **keys):
    notify = [{"kind": kind, "url": url} | (target or {})]
    return Monitor(**{"name": "fraud", "alerts": [FLOOR], "notify": notify} | keys)


def by_nasty_segment(url, kind, **keys):
    rule = FLOOR | {"by": "country", "severity": "page"}
    return monitor_for(url, kind, segments=["country"], alerts=[rule], **keys)
