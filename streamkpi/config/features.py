"""Which fields are features. Those that a pattern matches are known only once records come."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from streamkpi.config.class_columns import listed_in
from streamkpi.config.patterns import in_natural_order, is_pattern, matches
from streamkpi.config.rules import LOSS, PREDICTION
from streamkpi.config.schema import Config

_REMEMBERED = 2**14


class Features:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.named = [name for name in config.features if not is_pattern(name)]
        self.patterns = [name for name in config.features if is_pattern(name)]
        self._named = set(self.named)
        self._roles = _fields_with_a_role(config) if self.patterns else []
        # One that a rule names is always read, so that its absence counts from the first record.
        in_rules = (name for rule in config.alerts for name in rule.watched if not is_pattern(name))
        self.named += dict.fromkeys(filter(self._is_matched, in_rules))
        self._named = set(self.named)
        self.is_matched = lru_cache(_REMEMBERED)(self._is_matched)
        self.is_categorical = lru_cache(_REMEMBERED)(self._is_categorical)

    def __contains__(self, name: str) -> bool:
        return name in self._named or self.is_matched(name)

    def may_have(self, choice: str) -> bool:
        """Whether a name or a pattern can stand for some feature."""
        if choice in self or not is_pattern(choice):
            return choice in self
        return bool(self.patterns) or any(matches(choice, name) for name in self.named)

    def among(self, names: Collection[str]) -> list[str]:
        """The features that have one of these names, the named ones first."""
        return [*(name for name in self.named if name in names), *self.matched(names)]

    def matched(self, names: Iterable[str]) -> list[str]:
        return in_natural_order(filter(self.is_matched, names)) if self.patterns else []

    def chosen(self, choices: Sequence[str], names: Collection[str]) -> list[str]:
        """Those of the names that a rule's choices mean. A pattern there matches only features."""
        found: list[str] = []
        features = None
        for choice in choices:
            if choice in names:
                found.append(choice)
            elif is_pattern(choice):
                features = self.among(names) if features is None else features
                found += (name for name in features if matches(choice, name))
        return list(dict.fromkeys(found))

    def sketched(self, segment: tuple[str, ...] = ()) -> list[str]:
        """The fields and patterns whose distributions a segment's panes keep, or the overall."""
        config, rules = self._config, [rule for rule in self._config.alerts if rule.watched]
        if segment:  # a drift rule without `by` looks there for its causes
            rules = [x for x in rules if x.segment == segment or (x.drift and not x.by)]
        names = [name for rule in rules for name in rule.watched]
        has_reader = config.state or config.features or any(x.has_baseline for x in config.alerts)
        # A monitor always keeps the prediction's, so that a later rule has a past to learn from.
        if not segment and config.has_baselines and (has_reader or config.reference or names):
            names = [
                PREDICTION,
                *self.named,
                *self.patterns,
                *(x for x in names if x in config.segment_fields),
            ]
        return list(dict.fromkeys(names))

    def _is_matched(self, name: str) -> bool:
        """Whether it is a feature by a pattern alone."""
        if name in self._named or name.startswith("@") or name in ("", LOSS, PREDICTION):
            return False
        if name in self.patterns:  # a column's exact name
            return True
        holds = f"{name}.", f"{name}["
        has_role = any(matches(role, name) or role.startswith(holds) for role in self._roles)
        return not has_role and any(matches(pattern, name) for pattern in self.patterns)

    def _is_categorical(self, name: str) -> bool:
        return name in self and any(matches(each, name) for each in self._config.categorical)


def _fields_with_a_role(config: Config) -> list[str]:
    fields = [*config.metric_fields().values(), *config.id_fields(), *config.segment_fields]
    fields += [*config.predictions.where, config.timestamp_field() or ""]
    fields += [config.fields.challenger or ""]
    fields += [*config.labels.on, config.label_fields().truth] if config.labels else []
    fields += [name for spread in config.spread_fields() for name in listed_in(spread)]
    return [*fields, *(each.strip() for field in fields for each in field.split("|"))]
