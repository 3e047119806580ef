"""What leads from an alert to its runbook and its dashboard."""

from urllib.parse import urlencode

from streamkpi.config.rules import RuleConfig
from streamkpi.config.schema import Config
from streamkpi.state.alerts import Alert
from streamkpi.state.windows import Windowing
from streamkpi.times import EARLIEST, format_time, parse_duration

_WINDOWS_BEFORE = 24  # that the dashboard shows, so that the change can be seen


def links_of(config: Config, alert: Alert) -> dict[str, str | None]:
    rule = next((each for each in config.alerts if each.name == alert.name), None)
    return {"runbook": rule.runbook if rule else None, "url": _url(config, rule, alert)}


def _url(config: Config, rule: RuleConfig | None, alert: Alert) -> str | None:
    if config.is_report or not (config.serve and (dashboard := config.serve.link)):
        return None
    spans = [parse_duration(x) for x in (rule.over, rule.lasting) if x] if rule else []
    # The dashboard goes by prediction time, which is before that of a late label.
    wait = config.wait_length if rule and rule.needs_labels(config) else None
    since = Windowing.of(config).shifted(alert.opened - sum(spans) - (wait or 0), -_WINDOWS_BEFORE)
    filters = [("where", f"{field}={value}") for field, value in alert.segment.items()]
    query = [("since", format_time(max(since, EARLIEST))), *filters]
    return f"{dashboard}?{urlencode(query, safe=':')}"
