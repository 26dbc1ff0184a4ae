"""An operator at the page, in Chromium, with Apache Kafka behind it."""

import re
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from playwright.sync_api import expect

from tests.support.servers import Proxy

SHORT_RETRIES = {"load": {"attempts": 1}, "retry": {"attempts": 0}}
SCRIPT = "<script>window.ran = true</script><img src=x onerror='window.ran = true'>"


def test_an_operator_reads_the_finding_resolves_the_dead_letters_and_changes_a_setting(system, open_page):
    replica = system.replica(http={"token": "sesame"}, **SHORT_RETRIES)
    worker = replica.start()
    replica.cancel_second_scan()
    system.announce(*({"id": id_, "op": "create"} for id_ in (1, 2, 3)))
    system.produce((None, SCRIPT))
    system.announce({"type": "item", "id": SCRIPT, "op": "create"})
    page = open_page(worker, http_credentials={"username": "", "password": "sesame"})

    letters = page.locator(".letter")
    expect(letters).to_have_count(5)
    expect(page.locator(".finding").first).to_contain_text(re.compile("dead letters.*What to do.*restock dlq"))
    expect(page).to_have_title(re.compile("problem"))
    expect(letters.filter(has_text=SCRIPT)).to_have_count(2)
    assert page.locator("main script, main img").count() == 0
    assert page.evaluate("window.ran") is None

    # The row appears unannounced, so only the replay can bring it to the replica.
    system.add_items([1])
    # The operator moves on before the answer comes, and is left there.
    elsewhere = page.get_by_role("form", name="batch.max_size").get_by_role("textbox")
    page.route("**/dead-letters/replay", lambda route: (elsewhere.focus(), route.continue_()), times=1)
    page.get_by_role("button", name="Replay item 1").press("Enter")
    expect(page.locator("#letters-outcome")).to_have_text("Replayed 1 dead letter.")
    expect(elsewhere).to_be_focused()
    replica.until(lambda: replica.objects() == system.items())
    expect(letters).to_have_count(4)

    page.get_by_role("button", name="Discard item 2").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Discard item 2?")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Discard item 3").click()
    page.get_by_role("dialog").get_by_role("button", name="Discard").click()
    expect(letters).to_have_count(3)
    expect(page.locator("#letters-title")).to_be_focused()
    assert {letter["id"] for letter in replica.json("dlq", "list")} == {"2", SCRIPT, None}

    page.get_by_label("Filter by reason").fill("no such reason")
    expect(page.locator("#letters")).to_have_text("None has such a reason.")
    page.get_by_label("Filter by reason").fill("")
    expect(letters).to_have_count(3)
    page.get_by_role("button", name="Discard all").click()
    expect(page.get_by_role("dialog")).to_contain_text("Discard 3 dead letters?")
    page.get_by_role("dialog").get_by_role("button", name="Discard").click()
    expect(page.locator("#letters")).to_have_text("None is open.")

    setting = page.get_by_role("form", name="batch.max_size")
    field = setting.get_by_role("textbox")
    field.fill("0")
    field.press("Enter")
    expect(setting.get_by_role("status")).to_contain_text("greater than or equal to 1")
    field.fill("5000")
    # What is typed, and the keyboard's place, outlast a refresh.
    page.wait_for_event("requestfinished", lambda request: request.url.endswith("/page/settings"))
    page.keyboard.press("Enter")
    expect(setting).to_contain_text(re.compile("= 5000.*set live.*above 1000"))
    worker.logged("Live settings have changed.*5000")
    setting.get_by_role("button", name="Unset").click()
    expect(setting).to_contain_text("batch.max_size = 1000")

    expect(page.locator("#verdict")).to_have_text("Healthy")
    expect(page.get_by_role("region", name="Replica default")).to_contain_text("current")
    expect(page.locator("#staleness path.line-0")).to_have_attribute("d", re.compile("^M.*L"))
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert "sesame" not in worker.log + page.url + page.content()


@pytest.mark.long
def test_a_batcher_serves_the_page_too_and_the_page_says_when_it_is_gone(system, open_page):
    worker = system.replica(browse={"limit": 1}).start("batcher")
    system.produce(*[(None, b"\xff\xfe not a message".ljust(2500))] * 2)
    page = open_page(worker)

    expect(page.locator("#letters")).to_contain_text(
        re.compile("1 to 1 of 2 unreadable records.* 500 more bytes", re.DOTALL)
    )
    expect(page.locator(".letter")).to_contain_text(r"\xff\xfe not a message")
    expect(page.locator("#letters-scope")).to_contain_text("no store")
    expect(page.locator("#flow")).to_contain_text("cache-messages")
    expect(page.get_by_role("form", name="batch.delay_ms")).to_contain_text("= 20")

    worker.kill()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"does not answer. What you see is from \d\d:"))
    expect(page.locator("#verdict")).to_have_text("No status")
    page.get_by_label("Filter by reason").dispatch_event("input")
    expect(page.locator("#letters")).to_contain_text("The unreadable records cannot be listed")
    page.get_by_role("button", name="Replay Record").click()
    expect(page.locator("#letters-outcome")).to_contain_text("may or may not")


def test_the_page_names_an_outage_of_the_store_and_recovers_with_it(system, postgres_url, open_page):
    with Proxy(postgres_url) as proxy:
        worker = system.replica(store_url=proxy.url).start()
        proxy.cut()
        system.announce({"id": 1})
        page = open_page(worker)

        expect(page.locator("#findings")).to_contain_text("store down")
        expect(page.locator("#letters")).to_contain_text(
            "The dead changes cannot be listed. The store is not available"
        )
        expect(page.get_by_role("form", name="batch.delay_ms")).to_be_visible()

        proxy.restore()
        expect(page.locator("#letters")).to_have_text("None is open.")
        expect(page.locator("#verdict")).to_have_text("Healthy")

        proxy.hang()
        with ThreadPoolExecutor(17) as threads:
            requests = [threads.submit(worker.http, "/page/dead-letters?kind=changes") for _ in range(17)]
            assert next(as_completed(requests)).result()[0] == 429
            proxy.cut()
