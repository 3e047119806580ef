"""`--help` says what each command and each flag is for."""

from typer.main import get_command

from streamkpi.cli.main import app
from support.commands import streamkpi

COMMANDS = get_command(app).commands


def test_the_list_of_commands_cuts_no_summary_short(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = streamkpi("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == list(COMMANDS)
    assert [line for line in lines if line.endswith("...")] == []


def test_arguments_are_shown_by_name_without_python_types():
    text = " ".join(streamkpi("backfill", "--help").stdout.split())
    assert text.startswith("Usage: streamkpi backfill [OPTIONS] TOML FILE... ")
    assert "Arguments: TOML The monitor's configuration file. FILE... Files, folders" in text
    assert "Options: --labels FILE" in text


def test_every_flag_and_argument_has_help():
    flags = [(name, flag) for name, command in COMMANDS.items() for flag in command.params]
    assert len(flags) > len(COMMANDS)
    assert [(name, flag.name) for name, flag in flags if not flag.help] == []
