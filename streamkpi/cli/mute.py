"""`streamkpi mute` and `unmute`."""

from typing import Annotated

from streamkpi.cli import flags
from streamkpi.cli.flags import Text, Texts, option
from streamkpi.errors import counted

_Rule = Annotated[Text, option("NAME", "Only the alert rule with this name.")]
_Where = Annotated[
    Texts, option("FIELD=VALUE", "Only alerts on this segment value, from rules that have `by`.")
]


def mute(
    toml: flags.Toml,
    span: Annotated[str, option("LENGTH", "How long to mute for, from now, such as 4h.", "--for")],
    rule: _Rule = None,
    where: _Where = None,
    reason: Annotated[Text, option("TEXT", "A note for others on why it is muted.")] = None,
) -> None:
    """Pause the notifications of a rule or a segment value.

    Alerts are still recorded. An alert that is still firing when the mute ends is sent then.
    """
    from streamkpi.api import muting
    from streamkpi.cli.terminal import write_text
    from streamkpi.config.loading import monitor_config

    made = muting.mute(config := monitor_config(toml), rule, where, span, reason)
    write_text(made.in_words(config.shown_zone) + "\n")


def unmute(toml: flags.Toml, rule: _Rule = None, where: _Where = None) -> None:
    """End mutes early.

    Without --rule or --where, every mute is ended.
    """
    from streamkpi.api import muting
    from streamkpi.cli.terminal import write_text
    from streamkpi.config.loading import monitor_config

    ended, left = muting.unmute(config := monitor_config(toml), rule, where)
    lines = [
        f"Ended {counted(len(ended), 'mute')}.",
        *(x.in_words(config.shown_zone) for x in left),
    ]
    write_text("\n".join(lines) + "\n")
