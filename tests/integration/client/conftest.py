import uuid

import pytest

from tests.integration.client.wire import Topic


@pytest.fixture
def absent_topic(kafka, prefix):
    topic = Topic(kafka.bootstrap_servers, prefix)
    yield topic
    topic.close()


@pytest.fixture
def topic(absent_topic):
    return absent_topic.create()


@pytest.fixture(scope="module")
def module_topic(kafka, request):
    """One topic for a file's tests, which saves making dozens."""
    topic = Topic(kafka.bootstrap_servers, f"{request.module.__name__}-{uuid.uuid4().hex[:12]}").create()
    yield topic
    topic.close()
