"""A monitor's TOML file, with rules for two teams."""

from streamkpi import Monitor
from support.files import written

RULES = """
segments = ["country"]

[[alerts]]
name = "floor"
metric = "accuracy"
below = 0.75
severity = "page"
labels = { team = "risk" }
runbook = "https://wiki.example/fraud?a=1&b=2"

[[alerts]]
name = "by-country"
metric = "accuracy"
below = 0.75
over = "3h"
by = "country"
labels = { team = "growth" }
"""


def toml_for(folder, *targets, more=""):
    """Each target is its kind, its address and its `match`."""
    notify = (
        f'[[notify]]\nkind = "{x}"\nurl = "{url}"\nmatch = {{ {to} }}\n' for x, url, to in targets
    )
    return written(folder, "\n".join([RULES, *notify, more]), "fraud.toml")


def fed(toml, *logs):
    with Monitor.from_toml(toml) as monitor:
        for log in logs:
            monitor.consume(log)
    return monitor.query().to_dict()
