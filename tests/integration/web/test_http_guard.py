"""Who may ask a worker what. Every request goes to the test's own worker on loopback; only its headers vary."""

import asyncio
import base64
import gzip
import http.client
import json
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from pipeline.config.settings import HttpSettings
from pipeline.web import guard
from schemas.errors import Conflict, Outage

TOKEN = "open:sesame-é"
BEARER = {"Authorization": f"Bearer {TOKEN}".encode()}
JSON = {"Content-Type": "application/json"}
SET = "/page/settings/set"
CHANGE = json.dumps({"key": "browse.limit", "value": "7"}).encode()


def ask(worker, path, headers=None, body=None, method=None):
    connection = http.client.HTTPConnection(urlsplit(worker.url).netloc, timeout=30)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


def assert_refused(response, status, cause):
    assert response.status == status, response.text
    assert cause in json.loads(response.text)["error"]


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()}


def browse_limit(worker, headers=None):
    settings = json.loads(ask(worker, "/page/settings", headers).text)["settings"]
    return next(one["value"] for one in settings if one["key"] == "browse.limit")


def test_with_a_token_only_the_health_routes_are_open(system):
    worker = system.replica(http={"token": TOKEN}, log={"level": "debug"}).start("batcher")

    assert ask(worker, "/healthz").status == ask(worker, "/readyz").status == 200
    for path in (
        "/",
        "/page/main.js",
        "/page/settings",
        "/status",
        "/metrics",
        "/objects/item/1",
        "/healthz/../",
        "/x",
    ):
        assert_refused(ask(worker, path), 401, "http.token")
    assert_refused(ask(worker, SET, JSON, CHANGE), 401, "http.token")
    for wrong in ("", "Bearer", "Bearer open", f"Bearer {TOKEN}1", f"Other {TOKEN}", "Basic é", "Basic YQ", TOKEN):
        assert_refused(ask(worker, "/", {"Authorization": wrong.encode()}), 401, "http.token")
    assert ask(worker, "/", {"Authorization": b"Bearer \xff"}).status == 401
    assert ask(worker, "/", basic("open")).status == 401

    assert ask(worker, "/", BEARER).status == ask(worker, "/", basic(TOKEN)).status == 200
    assert ask(worker, "/", BEARER | {"Host": "restock.example"}).status == 200
    # A browser may attach the password to a request that another site's page makes.
    assert_refused(ask(worker, SET, basic(TOKEN) | JSON | {"Origin": "https://other.example"}, CHANGE), 403, "site")
    assert browse_limit(worker, BEARER) == "200"

    assert ask(worker, "/", {"Authorization": BEARER["Authorization"] + b" " * 9000 + b"."}).status == 400
    assert worker.stop() == 0
    assert "sesame" not in worker.log


def test_without_a_token_other_sites_can_neither_read_nor_change(system):
    worker = system.replica().start("batcher")
    port = urlsplit(worker.url).port

    for host in (f"localhost:{port}", "LOCALHOST", f"[::1]:{port}", "127.0.0.1:8080"):
        assert ask(worker, "/", {"Host": host}).status == 200
    for host in (f"other.example:{port}", "localhost.other.example", "127.0.0.1.other.example", "[", "a:b"):
        assert_refused(ask(worker, "/page/settings", {"Host": host}), 403, "Host")
    rebound = {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"}
    assert_refused(ask(worker, SET, JSON | rebound, CHANGE), 403, "Host")

    for foreign in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert_refused(ask(worker, SET, JSON | foreign, CHANGE), 403, "another site")
    assert_refused(ask(worker, SET, {"Content-Type": "text/plain"}, CHANGE), 415, "application/json")
    preflight = ask(worker, SET, {"Origin": "https://other.example"}, method="OPTIONS")
    assert_refused(preflight, 405, "POST")
    assert "Access-Control-Allow-Origin" not in preflight.headers
    assert_refused(ask(worker, SET + "?key=browse.limit&value=7"), 405, "POST")

    padded = CHANGE + b" " * guard.MAX_BODY_BYTES
    assert_refused(ask(worker, SET, JSON, padded), 413, "64 KB")
    assert_refused(ask(worker, SET, JSON, iter([padded])), 413, "64 KB")
    assert_refused(ask(worker, SET, JSON | {"Content-Encoding": "gzip"}, gzip.compress(padded)), 413, "64 KB")
    for bad in (b"", b"{", b"[" * 60_000, b'{"key": "\xff", "value": ""}', b'{"key": "browse.limit"}'):
        assert_refused(ask(worker, SET, JSON, bad), 400, "docs/http.md")
    assert_refused(ask(worker, "/page/dead-letters?kind=other"), 400, "kind")
    assert_refused(ask(worker, "/page/dead-letters/discard", JSON, b"{}"), 400, "letter_ids")
    assert browse_limit(worker) == "200"

    assert ask(worker, SET, JSON | {"Origin": worker.url}, CHANGE).status == 200
    assert browse_limit(worker) == "7"

    missing = ask(worker, "/page/../guard.py")
    assert_refused(missing, 404, "no such route")
    for response in (ask(worker, "/"), missing):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_an_outage_is_named_and_a_fault_keeps_its_details_to_the_log():
    failures = {"outage": Outage("store", "disk full"), "conflict": Conflict(), "fault": KeyError("hunter2")}

    async def fail(request):
        raise failures[request.match_info["name"]]

    async def answers():
        application = web.Application()
        guard.install(application, HttpSettings())
        application.router.add_get("/{name}", fail)
        async with TestClient(TestServer(application)) as client:
            responses = [await client.get(f"/{name}") for name in failures]
            return {response.status: (await response.json())["error"] for response in responses}

    by_status = asyncio.run(answers())
    assert "store" in by_status[503] and "disk full" in by_status[503]
    assert "Try again" in by_status[409]
    assert "log" in by_status[500] and "hunter2" not in by_status[500]
