import json

import pytest
from sqlalchemy import make_url

from support import python

CODE = """if True:
    import asyncio, json, sys, turnlog
    store = turnlog.Store(sys.argv[1], key=turnlog.generate_key())

    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([reader]))

    session = store.session("SECRET", subject="SECRET", actor="SECRET")
    with trace.get_tracer("app").start_as_current_span("request"):
        asyncio.run(session.add_items([{"text": "SECRET"}], reason="SECRET"))
        session.sync.get_items()
        list(store.search("SECRET"))
        try:
            store.import_from("SECRET.db")
        except turnlog.FormatError:
            pass
    found = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
    print(json.dumps([found, json.loads(reader.get_metrics_data().to_json())]))
"""


def test_each_operation_has_a_span_and_a_duration_with_nothing_private_in_them(tmp_path):
    (tmp_path / "SECRET").mkdir()
    printed = python(CODE, tmp_path / "SECRET/chats.db")
    assert "SECRET" not in printed
    (*spans, request), metrics = json.loads(printed)
    operations = ["add_items", "get_items", "search", "import_from"]
    assert [span["name"] for span in spans] == [f"turnlog.{name}" for name in operations]
    assert {span["parent_id"] for span in spans} == {request["context"]["span_id"]}
    assert {span["kind"] for span in spans} == {"SpanKind.CLIENT"}
    assert spans[-1]["status"]["status_code"] == "ERROR"
    assert spans[-1]["attributes"] == {
        "db.system.name": "sqlite",
        "db.namespace": "chats.db",
        "db.operation.name": "import_from",
        "error.type": "FormatError",
    }
    [scope] = [
        s
        for s in metrics["resource_metrics"][0]["scope_metrics"]
        if s["scope"]["name"] == "turnlog"
    ]
    points = scope["metrics"][0]["data"]["data_points"]
    assert [(p["attributes"]["db.operation.name"], p["count"]) for p in points] == [
        (name, 1) for name in operations
    ]


@pytest.mark.parametrize(
    "provider", ["", "trace.set_tracer_provider", "metrics.set_meter_provider"]
)
def test_a_call_is_measured_only_once_a_provider_is_set(provider):
    code = """if True:
        import sys, turnlog
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.trace import TracerProvider
        from turnlog.api.telemetry import _instruments

        if name := sys.argv[1]:
            eval(name)(TracerProvider() if "trace" in name else MeterProvider())
        store = turnlog.Store(":memory:", key=turnlog.generate_key(), upkeep=False)
        store.session("chat").sync.get_items()
        print(_instruments.cache_info().currsize)
    """
    assert python(code, provider) == f"{bool(provider):d}\n"


def test_no_span_or_duration_names_a_tenant(tmp_path):
    opening = "turnlog.Tenants(sys.argv[1], key=turnlog.generate_key()).create('secret-name')"
    code = CODE.replace("turnlog.Store(sys.argv[1], key=turnlog.generate_key())", opening)
    printed = python(code, tmp_path)
    assert "turnlog.add_items" in printed
    assert "secret-name" not in printed


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_span_names_the_postgres_database_and_a_lone_server(postgres_place, hosts):
    url = make_url(postgres_place.url)
    printed = python(CODE, f"{postgres_place.url}&host={','.join([url.host] * hosts)}")
    assert url.password not in printed
    server = {"server.address": url.host, "server.port": url.port} if hosts == 1 else {}
    assert json.loads(printed)[0][0]["attributes"] == {
        "db.system.name": "postgresql",
        "db.operation.name": "add_items",
        "db.namespace": f"{url.database}|{url.query['options'].partition('=')[2]}",
        **server,
    }


def test_the_figures_of_status_are_gauges_that_name_no_tenant_and_need_no_database(tmp_path):
    code = """if True:
        import sys, turnlog
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader

        metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
        tenants = turnlog.Tenants(sys.argv[1], key=turnlog.generate_key(), upkeep=False)
        for store in map(tenants.create, ["secret-a", "secret-b"]):
            store.session("secret").sync.add_items([{}])
            store.status()
            store._backend.database._submit = None
        print(reader.get_metrics_data().to_json())
    """
    [scope] = json.loads(python(code, tmp_path))["resource_metrics"][0]["scope_metrics"]
    gauges = {each["name"]: each["data"]["data_points"] for each in scope["metrics"]}
    del gauges["turnlog.operation.duration"]
    assert "secret" not in str(gauges)
    figures = {name: [point["value"] for point in points] for name, points in gauges.items()}
    assert figures["turnlog.status.ok"] == [1]
    assert figures["turnlog.unsealed.events"] == figures["turnlog.sessions.without_subject"] == [2]


def test_gauges_wait_for_a_provider_and_an_idle_tenants_problem_is_looked_at_again(tmp_path):
    code = """if True:
        import sys, time, turnlog
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from turnlog.api import telemetry
        from turnlog.keys.providers import LocalKey
        from turnlog.upkeep import background

        class Service(LocalKey):
            is_down = False

            def unwrap(self, wrapped, context):
                if self.is_down:
                    raise turnlog.UnavailableError("It is down.")
                return super().unwrap(wrapped, context)

        gauge = lambda name: [each.value for each in telemetry._observe(name, None)]
        background.IDLE, service = 0.02, Service(bytes(range(32)))
        lone = turnlog.Store(sys.argv[1] + "/lone.db", key=service)
        lone.status()
        assert gauge("status.ok") == []
        metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
        while gauge("status.ok") != [1]:
            time.sleep(0.01)
        lone.close()

        with turnlog.Tenants(sys.argv[1] + "/all", key=service, upkeep=False) as tenants:
            tenants.create("a"), tenants.create("b")
        tenants = turnlog.Tenants(sys.argv[1] + "/all", key=service)
        a, b = tenants["a"], tenants["b"]
        a.status()
        since, service.is_down = time.monotonic(), True
        b.status()
        assert gauge("status.ok") == [0]
        service.is_down = False
        while gauge("status.ok") != [1]:
            time.sleep(0.01)
        print(time.monotonic() - since <= gauge("status.age")[0])
    """
    assert python(code, tmp_path).split() == ["True"]
