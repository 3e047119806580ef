"""Makes the notifier for each target under [[notify]]."""

from streamkpi.config.schema import Config
from streamkpi.connectors.notify.alertmanager import Alertmanager
from streamkpi.connectors.notify.notifier import Notifier
from streamkpi.connectors.notify.slack import Slack

_KINDS = {"webhook": Notifier, "slack": Slack, "alertmanager": Alertmanager}


def notifiers_for(config: Config) -> list[Notifier]:
    return [_KINDS[keys.kind](keys, f"notify[{at}]") for at, keys in enumerate(config.notify)]
