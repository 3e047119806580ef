"""Which panes a user means: by a time, a duration back from the event time, or a segment."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

import numpy as np

from streamkpi.config.format_options import zone_named
from streamkpi.config.schema import Config
from streamkpi.config.segments import advice_to_add, segment_title, with_fields
from streamkpi.errors import ConfigError, InvalidEvent, shown, suggestion
from streamkpi.ingest.validation.segments import segment_name
from streamkpi.state.clock import EVENT_TIME, MATURE_BEFORE, StreamClock
from streamkpi.state.windows import OVERALL, Slice, Window, Windowing
from streamkpi.store.store import Store
from streamkpi.times import (
    END_OF_TIME,
    HOUR,
    NO_TIME,
    duration_text,
    format_duration,
    format_time,
    now,
    parse_duration,
    read_time,
)


def range_of(
    store: Store, since: object, until: object, name: str = "since", groups: Windowing | None = None
) -> Window:
    """A span that holds the start of each window that overlaps [since, until).

    With `groups`, it is as if those were the windows, so each is whole.
    """
    windows = groups or store.windows
    if (reached := store.state.get(EVENT_TIME)) == NO_TIME:
        reached = max(store.panes.latest_starts(1, END_OF_TIME), default=0)
    # From the end of the current window, so that "24h" is exactly 24 hourly windows.
    present = windows.end_of(reached)
    first = NO_TIME if since is None else _instant(store, windows, name, since, present)
    last = END_OF_TIME if until is None else _instant(store, windows, "until", until, present)
    if first >= last:
        raise ConfigError(f"since, {format_time(first)}, must be before until, {format_time(last)}")
    if until is None and _is_duration(since):  # it leaves out what is dated far ahead
        horizon = StreamClock.restore(store.state).horizon()
        last = max(present, windows.end_of(horizon))
    start = first if first == NO_TIME else windows.start_of(first)
    end = windows.end_of(last - 1) if groups and last != END_OF_TIME else last
    return Window(max(start, NO_TIME), end)


def groups_of(store: Store, window: object) -> Windowing | None:
    """The longer windows that a user asks to merge the store's into, if any."""
    if window is None:
        return None
    text, own = (
        duration_text(window) if isinstance(window, timedelta) else str(window),
        store.windows,
    )
    try:
        groups = Windowing.of(store.config, text or " ")
    except ValueError as error:
        raise ConfigError(f"window: {error}") from None
    if not (groups.calendar or own.calendar) and groups.length % own.length:
        raise ConfigError(
            f"window: {format_duration(groups.length)} is not a multiple of the stored windows, "
            f"which are {format_duration(own.length)} long and cannot be split. Try "
            f"{format_duration(own.count_in(groups.length) * own.length)}"
        )
    starts = groups.start_at(groups.number_of(now()) - np.arange(400))
    if (own.start_of(starts) != starts).any():
        fitting = own.count_in(groups.length) * (own.calendar.count if own.calendar else own.length)
        advice = f"{fitting}{own.calendar.unit}" if own.calendar else f"{fitting / HOUR:.15g}h"
        raise ConfigError(
            f"window: a window of {text} would begin inside a stored one of {store.config.window}, "
            f"which cannot be split. Try {advice}"
        )
    return groups


def _is_duration(value: object) -> bool:
    is_text = isinstance(value, str) and value.endswith((*"wdhms", "mo"))
    return is_text or isinstance(value, timedelta)


def _instant(store: Store, windows: Windowing, name: str, value: object, present: int) -> int:
    if isinstance(value, timedelta):
        value = duration_text(value)
    try:
        if _is_duration(value):
            return windows.before(present, parse_duration(str(value)))
        # "24" is far more likely to have lost its unit than to mean a moment in 1970.
        too_short = isinstance(value, str) and value.isdecimal() and len(value) < 9
        zone = zone_named(store.config.shown_zone)
        if not too_short and (instant := read_time(name, value, zone)) is not None:
            return instant
    except ValueError:
        pass
    raise ConfigError(
        f"{name} must be a duration such as 24h, or a time such as 2026-03-01T12:00Z, "
        f"got {shown(value)}"
    )


def slice_of(config: Config, where: object) -> Slice:
    """The slice that has these conditions, which must be of one segment or cross."""
    if not (values := conditions_of(config, where)):
        return OVERALL
    if not (segment := with_fields(config.all_segments, values)):
        raise ConfigError(
            f"where: no figures are kept by {shown(segment_title(values))}: {advice_to_add(values)}"
        )
    return Slice(segment, tuple(map(values.__getitem__, segment)))


def conditions_of(config: Config, where: object) -> dict[str, str]:
    """`where` is None, a mapping of fields to values, the text FIELD=VALUE, or a list of those."""
    pairs: Iterable[tuple[str, object]]
    if isinstance(where, Mapping):
        pairs = where.items()
    else:
        texts = where if isinstance(where, list | tuple) else [] if where is None else [where]
        pairs = (_condition(config, text) for text in texts)
    known, values = config.segment_fields, dict[str, str]()
    for field, value in pairs:
        if field not in known:
            advice = suggestion(field, known) if known else "`segments` names none"
            raise ConfigError(f"where: {shown(field)} is not a segment: {advice}")
        try:
            name = segment_name(field, value)
        except InvalidEvent as error:
            raise ConfigError(f"where: {error}") from None
        if values.setdefault(field, name) != name:
            raise ConfigError(f"where: no record can have two values for {shown(field)}")
    return values


def _condition(config: Config, text: object) -> tuple[str, str]:
    if not (isinstance(text, str) and "=" in text):
        raise ConfigError(f"where: give a segment and its value, as FIELD=VALUE, not {shown(text)}")
    # A field's name may have an equals sign of its own.
    named = [field for field in config.segment_fields if text.startswith(f"{field}=")]
    field = max(named, key=len, default=text.partition("=")[0])
    return field, text[len(field) + 1 :]


def mature_before(store: Store) -> int:
    config = store.config
    # A report without a wait has all the labels that it will get.
    if not config.labels or (config.wait_length is None and config.is_report):
        return END_OF_TIME
    return store.state.get(MATURE_BEFORE)


def counted_before(store: Store) -> int:
    """With `labels.default`, early labels are a biased sample, so only mature windows count."""
    return mature_before(store) if store.config.has_default else END_OF_TIME


def counted_range(store: Store, since: object, until: object) -> Window:
    """The part of `range_of` whose windows count."""
    start, end = range_of(store, since, until)
    return Window(start, min(end, counted_before(store)))
