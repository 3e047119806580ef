"""Judges a file without timestamps as one span. It gives states, but no alerts."""

import math

from streamkpi.analysis.causes.sentences import figure
from streamkpi.config.rules import RuleConfig
from streamkpi.errors import counted
from streamkpi.query.reader import PaneReader
from streamkpi.rules.baselines import Baselines
from streamkpi.rules.threshold.measures import Measure, measure_for
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.panes import COUNTED, Pane
from streamkpi.state.windows import ALL_TIME, OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import LATEST

_AFTER_ANY_BASELINE = Window(LATEST, LATEST + 1)


def judge_whole_file(rule: RuleConfig, store: Store, baselines: Baselines) -> list[RuleStatus]:
    measure = measure_for(rule, store, baselines)
    if not rule.metric or rule.is_estimate or measure.lacks(_AFTER_ANY_BASELINE):
        needs = (
            "timestamps or reference data" if rule.metric and rule.has_baseline else "timestamps"
        )
        return [{"segment": {}, "state": "no data", "detail": f"It needs {needs}."}]
    segment, kinds = rule.segment, measure.kinds or COUNTED
    panes = PaneReader(store, Selection([segment], measure.components, kinds)).merged(ALL_TIME)
    panes = panes or {OVERALL: store.schema.new_pane(OVERALL)}
    return [{"segment": x.to_json()} | _status(rule, measure, panes[x]) for x in sorted(panes)]


def _status(rule: RuleConfig, measure: Measure, pane: Pane) -> RuleStatus:
    count, value = measure.read(pane, ALL_TIME)
    events = counted(count, "event")
    if count < (rule.min_count or 0):
        return {"state": "no data", "detail": f"It has {events}, and needs {rule.min_count:,}."}
    if not math.isfinite(value) or not (count or measure.is_count):
        return {"state": "no data", "detail": f"{measure.subject} is undefined ({events})."}
    passed = rule.limit_passed(value := float(f"{value:.10g}"))
    detail = (
        f"{measure.subject} is {figure(value)} in all ({events}){f', {passed}' if passed else ''}."
    )
    return {"state": "firing" if passed else "ok", "detail": detail, "value": value}
