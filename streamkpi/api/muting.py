"""Mutes are kept in the store, so the monitor may be another process, or not be running."""

import json
import logging
from contextlib import closing

from streamkpi.config.schema import Config
from streamkpi.config.segments import segment_title
from streamkpi.errors import ConfigError, check_choice, shown
from streamkpi.query.ranges import conditions_of
from streamkpi.state.alerts import MUTES, RULE_STATUSES, Mute
from streamkpi.store.store import Store
from streamkpi.times import SECOND, now, parse_duration

log = logging.getLogger("streamkpi")


def mute(config: Config, rule: str | None, where: object, span: str, reason: str | None) -> Mute:
    """Takes the place of any mute of the same rule and slice."""
    segment = conditions_of(config, where)
    _check_scope(config, rule, segment)
    try:
        made = Mute(rule, segment, now() // SECOND * SECOND + parse_duration(span), reason)
    except ValueError as error:
        raise ConfigError(f"--for: {error}") from None
    with closing(Store(config, writing=False)) as store:
        ended = [key for key, each in store.state.read(MUTES).items() if each.until <= now()]
        store.send_to_writer(
            MUTES, dict.fromkeys(ended) | {json.dumps([rule, segment], sort_keys=True): made}
        )
        statuses = store.state.read(RULE_STATUSES).items()
    if not any(made.covers(name, x["segment"]) for name, each in statuses for x in each):
        log.warning("No rule has seen that so far, so check its spelling.")
    return made


def unmute(config: Config, rule: str | None, where: object) -> tuple[list[Mute], list[Mute]]:
    """The mutes that it has ended, and those that are left."""
    scope = Mute(rule, conditions_of(config, where), 0)
    with closing(Store(config, writing=False)) as store:
        mutes = {key: each for key, each in store.state.read(MUTES).items() if each.until > now()}
        ended = [key for key, each in mutes.items() if scope.covers(each.rule or "", each.segment)]
        if rule is not None and not ended:
            check_choice("rule", rule, [each.name for each in config.alerts])
        store.send_to_writer(MUTES, dict.fromkeys(ended))
    return [mutes.pop(key) for key in ended], list(mutes.values())


def _check_scope(config: Config, rule: str | None, segment: dict[str, str]) -> None:
    """Refuses a mute that could quiet nothing."""
    if not config.alerts:
        raise ConfigError("the configuration has no [[alerts]] to mute")
    if rule is not None:
        check_choice("rule", rule, [each.name for each in config.alerts])
    elif not segment:
        raise ConfigError("say what to mute, with --rule, --where or both")
    watched = (each.segment for each in config.alerts if rule in (None, each.name))
    if not any(segment.keys() <= set(each) for each in watched):
        which = f"the rule {shown(rule)} is not" if rule else "no rule is"
        fields = shown(segment_title(segment))
        raise ConfigError(f"where: {which} by {fields}, so no alert is of that slice alone")
