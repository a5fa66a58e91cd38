"""The webhook and Alertmanager sinks against stand-ins, and what lets them in."""

import base64
import json
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from evostream.io import alertmanager, delivery
from evostream.io.alertmanager import AlertmanagerSink
from evostream.io.base import Messages
from evostream.io.errors import UsageError
from evostream.io.http import Server, ServerError
from evostream.io.sink import Answers, IncidentEvent
from evostream.io.webhook import WebhookSink
from evostream.models.monitor_answers import Band, Incident
from tests.io.stand_in import dead_server, serving, wait_for
from tests.programs import program

pytestmark = pytest.mark.usefixtures("no_pauses")
NOON = datetime(2025, 3, 17, 12)


def event(what, key="web1", id=0, **fields):
    about = {
        "reasons": {"latency": 1.0},
        "seen": {"latency": 310.0},
        "expected": {"latency": Band(95, 110, 130)},
    }
    incident = Incident(id, NOON, None, 0.9, "spike", accepted=False, opened=NOON, **about)
    return IncidentEvent(what, key, incident._replace(**fields), "Z")


def write(sink, *events):
    sink.write(Answers(SimpleNamespace(has_zones=True), events=events))


def saved(sink):
    return json.loads(json.dumps(sink.state()))


@pytest.fixture
def receiver():
    def answer(request):
        status = receiver.status(request)
        receiver.requests += [request] * (status == 200)
        return status, f"I saw {request.path} and {request.headers['Authorization']}"

    receiver = SimpleNamespace(requests=[], status=lambda request: 200)
    with serving(answer) as receiver.url:
        yield receiver


def test_a_webhook_gets_each_event_once_and_in_order_through_an_outage(receiver):
    statuses = iter([503] * 9 + [200, 404, 429, 200, 200])
    receiver.status = lambda request: next(statuses)
    events, sink = [event("open"), event("open", "web2"), event("close")], WebhookSink(receiver.url + "/a?b")
    sink.open(None, None)
    write(sink, *events)
    sink.close(True)
    assert [request.body for request in receiver.requests] == [json.loads(one.as_json()) for one in events]
    assert receiver.requests[0].path == "/a?b"
    assert sink.counts() == {"failed_deliveries": 11, "undelivered": 0}


def test_what_a_dead_receiver_missed_is_reported_and_sent_after_a_restart(receiver, monkeypatch):
    warnings = []
    with dead_server() as url, monkeypatch.context() as patch:
        patch.setattr(delivery, "NEXT_DELIVERY_SECONDS", 0.1)
        first = WebhookSink(url, messages=Messages(warn=warnings.append))
        first.open(None, None)
        write(first, event("open"), event("close"))
        first.close(True)
    assert any("2 events have not reached" in warning for warning in warnings)
    second = WebhookSink(receiver.url)
    second.open(None, saved(first))
    write(second, event("open", id=1))
    second.close(True)
    assert [(one.body["id"], one.body["event"]) for one in receiver.requests] == [
        (0, "open"),
        (0, "close"),
        (1, "open"),
    ]
    assert saved(second) == {"undelivered": []}


def test_a_body_that_is_refused_holds_up_no_other(receiver):
    receiver.status, warnings = lambda request: 400 if request.body["id"] == 0 else 200, []
    sink = WebhookSink(receiver.url, messages=Messages(warn=warnings.append))
    sink.open(None, None)
    write(sink, event("open"), event("open", id=1))
    sink.close(True)
    assert (len(receiver.requests), sink.counts()["undelivered"]) == (1, 1)
    assert "not delivered" in warnings[0]


@pytest.fixture
def alerts(receiver, monkeypatch):
    """Opens a sink. The model is the list of its open incidents."""
    monkeypatch.setattr(alertmanager, "open_incidents", lambda events: [(e.key, e.incident) for e in events])

    def start(model, state=None, labels=lambda key: {"instance": key}):
        sink = AlertmanagerSink(receiver.url, labels=labels)
        sink.open(model, state)
        return sink

    start.sent = lambda: [alert for request in receiver.requests for alert in request.body]
    return start


def is_firing(alert):
    return datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC)


def test_an_alert_fires_is_repeated_and_resolves_across_a_restart(alerts, receiver, monkeypatch):
    monkeypatch.setattr(alertmanager, "RESEND_SECONDS", 0.01)
    monkeypatch.setattr(AlertmanagerSink, "_wake_seconds", 0.01)
    first = alerts([event("open")])
    write(first, event("open"))
    wait_for(lambda: len(alerts.sent()) >= 3)
    first.close(False)
    assert all(map(is_firing, alerts.sent())) and receiver.requests[0].path == "/api/v2/alerts"
    second = alerts([], saved(first))
    write(second, event("close", kind="shift"))
    second.close(True)
    opened, *_, closed = alerts.sent()
    assert not is_firing(closed) and closed["labels"] == opened["labels"]
    assert opened["labels"].items() >= {"instance": "web1", "metric": "latency", "kind": "spike"}.items()
    assert opened["annotations"]["summary"] == "web1: latency is 310.0, expected 95.0 to 130.0"
    assert saved(second)["firing"] == {}


def test_incidents_that_open_together_share_a_label(alerts):
    events = [event("open", f"web{at}", opened=NOON + timedelta(minutes=at)) for at in (0, 1, 5, 60)]
    write(sink := alerts(events), *events)
    sink.close(True)
    episodes = [alert["labels"]["episode"] for alert in alerts.sent()]
    assert episodes == ["2025-03-17T12:00:00Z"] * 3 + ["2025-03-17T13:00:00Z"]


def test_a_sink_that_missed_a_run_catches_up_with_the_model(alerts):
    write(first := alerts([event("open")]))
    first.close(True)
    write(second := alerts([event("open", id=1)], saved(first)))
    second.close(True)
    assert [(one["labels"]["incident"], is_firing(one)) for one in alerts.sent()] == [
        ("0", True),
        ("0", False),
        ("1", True),
    ]


def test_a_keys_labels_are_valid_and_take_no_others_place(alerts):
    write(sink := alerts([event("open")], labels=lambda key: {"kind": "Pod", "1st höst": 'a"\n'}))
    sink.close(True)
    wanted = {"kind": "spike", "exported_kind": "Pod", "_1st_h_st": 'a"\n'}
    assert alerts.sent()[0]["labels"].items() >= wanted.items()


def post(url, token_file=None, password_file=None, ca_file=None):
    Server("webhook", url, 10, token_file, password_file, ca_file).post("", "{}", "application/json")


def test_secrets_come_from_the_environment_or_a_file_and_are_never_shown(receiver, monkeypatch, tmp_path):
    (file := tmp_path / "secret").write_text("from-a-file\n")
    post(receiver.url.replace("//", "//me%40work@"), password_file=file)
    post(receiver.url, token_file=file)
    monkeypatch.setenv("EVOSTREAM_WEBHOOK_TOKEN", "s3cret")
    post(receiver.url)
    basic = base64.b64encode(b"me@work:from-a-file").decode()
    found = [request.headers["Authorization"] for request in receiver.requests]
    assert found == [f"Basic {basic}", "Bearer from-a-file", "Bearer s3cret"]

    receiver.status = lambda request: 401
    with dead_server() as dead:
        for url in (receiver.url + "/s3cret-path", dead + "/s3cret-path", dead.replace("//", "//me:s3cret@")):
            with pytest.raises((ServerError, UsageError)) as caught:
                post(url)
            assert "s3cret" not in str(caught.value) and "-path" not in str(caught.value)
    monkeypatch.setenv("EVOSTREAM_WEBHOOK_TOKEN", "s3cret\nmore")
    with pytest.raises(UsageError, match="one line"):
        post(receiver.url)


@pytest.mark.parametrize("url", ["127.0.0.1:9093", "ftp://127.0.0.1", "http://", "http://[", ""])
def test_what_is_no_url_is_refused(url):
    with pytest.raises(UsageError, match="http://"):
        WebhookSink(url)


def test_tls_is_verified(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *line.split(), *more], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(lambda request: (200, {}), tls) as url:
        post(url, ca_file=certificate)
        with pytest.raises(ServerError, match=r"not trusted.*ca_file"):
            post(url)
