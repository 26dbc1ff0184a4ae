"""A script that reads a release's --json outputs, routes or metrics finds them in today's."""

from tests.releases import answers, names


def test_every_released_field_route_and_metric_is_still_answered(release, restore):
    _, replica = restore("sqlite")

    assert names.broken(names.recorded(release / "answers.txt"), answers.collect(replica)) == []
