"""Makes the notifier for each target under [[notify]]."""

from streamkpi.config.schema import Config
from streamkpi.connectors.notify.alertmanager import Alertmanager
from streamkpi.connectors.notify.notifier import Notifier
from streamkpi.connectors.notify.slack import Slack
from streamkpi.rules.outbox import target_names

_KINDS = {"webhook": Notifier, "slack": Slack, "alertmanager": Alertmanager}


def notifiers_for(config: Config) -> list[Notifier]:
    named = zip(target_names(config), config.notify, strict=True)
    return [_KINDS[keys.kind](name, keys, f"notify[{at}]") for at, (name, keys) in enumerate(named)]
