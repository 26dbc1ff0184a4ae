"""Every public name of every release still exists, in a shape that its callers can use. More may be added."""

import pytest
from typer.testing import CliRunner

from pipeline.cli import app
from pipeline.status.diagnosis import ACTIONS
from tests.releases import names
from tests.releases.snapshot import RELEASES
from tests.support.harness import ROOT

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def lost(release, kind, today):
    return names.broken(names.recorded(release / "names.txt", kind), today)


def test_releases_are_recorded_from_the_first_on():
    assert {folder.name for folder in RELEASES} == {str(number + 1) for number in range(max(1, len(RELEASES)))}


@each_release
def test_settings_keep_their_names_and_defaults_and_stay_live(release, tmp_path):
    assert lost(release, "setting", names.settings(tmp_path)) == []


@each_release
def test_commands_keep_their_arguments_and_flags(release):
    def help_of(words):
        return CliRunner().invoke(app, [*words, "--help"]).stdout

    assert lost(release, "command", names.commands(help_of)) == []


@each_release
def test_the_client_keeps_its_names_and_signatures(release):
    assert lost(release, "client", names.client(ROOT)) == []


@each_release
def test_status_keeps_its_causes(release):
    assert lost(release, "cause", [f"cause {cause}" for cause in ACTIONS]) == []


def test_a_name_may_be_added_but_not_removed():
    assert names.broken(["setting a", "setting b"], ["setting b", "setting c"]) == ["setting a"]


def test_a_call_may_come_to_require_less_but_not_more():
    released = ["client f() requires: a b"]

    assert names.broken(released, ["client f() requires: a"]) == []
    assert names.broken(released, ["client f() requires: a b c"]) == released
    assert names.broken(released, []) == released
