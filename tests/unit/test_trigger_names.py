"""A trigger under another name counts as stale, so the names that a release installed must stay."""

from db.capture.model import TableName, part_name


def test_a_trigger_has_the_name_that_the_first_release_gave_it():
    name = part_name(TableName("public", "Bob's Item"), "INSERT", 'a "body"')

    assert name == "restock_capture_bob_s_item_insert_602bd7d2df60"
