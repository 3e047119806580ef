"""An alert as plain text, for Slack's incoming webhooks."""

import html

from streamkpi.connectors.notify.notifier import Notifier, causes_in, closing_caveat
from streamkpi.errors import printable
from streamkpi.state.alerts import Message

_MOST_FIELDS = 10
_DETAILS = {"severity": "Severity", "runbook": "Runbook", "url": "Dashboard"}


class Slack(Notifier):
    SECONDS_BETWEEN_MESSAGES = 1

    def send(self, message: Message) -> None:
        where = "".join(f", {field} = {value}" for field, value in message["segment"].items())
        status = "CLOSED" if message["closed_by"] else message["status"].upper()
        lines = [f"{status}: {message['name']} ({message['monitor']}{where})"]
        if message["resolved"]:
            lines += _subject(message)  # the rule may have other alerts, which are still open
            caveat = closing_caveat(message)
            by = f", by {message['closed_by']}" if message["closed_by"] and not caveat else ""
            lines += [f"From {message['opened']} to {message['resolved']}{by}."]
            lines += [caveat] if caveat else []
        else:
            lines += [message["summary"], *causes_in(message), f"Since {message['opened']}."]
        lines += [f"{title}: {message[key]}" for key, title in _DETAILS.items() if message.get(key)]
        text = html.escape("\n".join(map(printable, lines)), quote=False)
        self._post({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


def _subject(message: Message) -> list[str]:
    if message.get("kind") == "surge":
        return ["This is the end of the surge only."]
    fields = message.get("fields", [])
    more = f" and {len(fields) - _MOST_FIELDS:,} more" * (len(fields) > _MOST_FIELDS)
    return [f"It was about {', '.join(fields[:_MOST_FIELDS])}{more}."] if fields else []
