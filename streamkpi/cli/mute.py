"""`streamkpi mute` and `unmute`."""

from typing import Annotated

from streamkpi.cli import flags
from streamkpi.cli.flags import Text, Texts, option
from streamkpi.errors import counted

_Rule = Annotated[Text, option("NAME", "The rule.")]
_Where = Annotated[Texts, option("FIELD=VALUE", "The slice, for rules with `by`.")]


def mute(
    toml: flags.Toml,
    span: Annotated[str, option("LENGTH", "How long, from now, such as 4h.", "--for")],
    rule: _Rule = None,
    where: _Where = None,
    reason: Annotated[Text, option("TEXT", "Why, for whoever looks next.")] = None,
) -> None:
    """Stop a rule or a slice from paging for a while. What still fires then pages."""
    from streamkpi.api import muting
    from streamkpi.cli.terminal import write_text
    from streamkpi.config.loading import monitor_config

    made = muting.mute(config := monitor_config(toml), rule, where, span, reason)
    write_text(made.in_words(config.shown_zone) + "\n")


def unmute(toml: flags.Toml, rule: _Rule = None, where: _Where = None) -> None:
    """End every mute, or those of a rule or a slice."""
    from streamkpi.api import muting
    from streamkpi.cli.terminal import write_text
    from streamkpi.config.loading import monitor_config

    ended, left = muting.unmute(config := monitor_config(toml), rule, where)
    lines = [
        f"Ended {counted(len(ended), 'mute')}.",
        *(x.in_words(config.shown_zone) for x in left),
    ]
    write_text("\n".join(lines) + "\n")
