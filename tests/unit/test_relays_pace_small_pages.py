"""How often a relay takes a small page, and where it sends it."""

from concurrent.futures import Future
from itertools import accumulate
from unittest.mock import Mock

import pytest

from agents.rules.pace import LONGEST_PAGE_INTERVAL, RelayPace
from schemas.messages import CacheMessage
from schemas.single_object import CACHE_MESSAGE
from topics.announcer import IDS_PER_RECORD, Announcer
from topics.placement import partition_of


def intervals(cpu_seconds_a_page):
    pace = RelayPace()
    return [pace.interval(0.005, spent) for spent in accumulate(cpu_seconds_a_page, initial=1000)]


def test_cheap_pages_come_as_often_as_the_window_allows():
    assert set(intervals([0.001] * 50)) == {0.005}


def test_costly_pages_leave_the_process_time_to_finish_each_and_the_pace_recovers():
    paced = intervals([0.02] * 50 + [0.001] * 50)
    assert 0.02 < paced[50] < 0.04
    assert paced[-1] == 0.005


def test_other_work_of_the_process_slows_pages_only_so_far():
    assert intervals([3] * 50)[-1] == LONGEST_PAGE_INTERVAL


def sent(*messages):
    confirmed = Future()
    confirmed.set_result(None)
    announcer = Announcer(producer := Mock(**{"send.return_value": confirmed}), "topic", 6)
    announcer.send_committed(messages, routed=True)
    announcer.flush()
    assert announcer.confirmed == len(messages)
    return [(one.partition, CACHE_MESSAGE.decode(one.value)) for one in producer.send.call_args.args[0]]


@pytest.mark.parametrize("has_versions", [True, False])
def test_a_few_changes_go_to_one_partition_whole(has_versions):
    ids, versions = list(map(str, range(450))), list(range(450)) if has_versions else []
    records = sent(
        CacheMessage("item", "update", ids, versions, True), CacheMessage("other", "create", ["7"], [], True)
    )
    assert len({partition for partition, _ in records}) == 1
    assert [len(one.ids) for _, one in records] == [IDS_PER_RECORD, IDS_PER_RECORD, 50, 1]
    assert [id_ for _, one in records for id_ in one.ids] == [*ids, "7"]
    assert [version for _, one in records for version in one.versions] == versions


def test_a_resync_is_sent_although_it_has_no_id():
    assert sent(resync := CacheMessage("item", "resync", committed=True)) == [(0, resync)]


def test_a_message_that_has_lost_all_its_ids_is_not_sent():
    assert sent(CacheMessage("item", "update", committed=True)) == []


def test_a_delete_stays_behind_what_an_application_has_announced_of_its_object():
    records = sent(CacheMessage("item", "delete", list(map(str, range(50))), committed=True))
    placed = {id_: partition for partition, one in records for id_ in one.ids}
    assert placed == {str(number): partition_of("item", str(number), 6) for number in range(50)}


def test_many_changes_go_to_their_objects_partitions():
    records = sent(CacheMessage("item", "update", list(map(str, range(2000))), committed=True))
    placed = {id_: partition for partition, one in records for id_ in one.ids}
    assert placed == {str(number): partition_of("item", str(number), 6) for number in range(2000)}
