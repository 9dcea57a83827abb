"""One Django project on real web servers and workers, with its orders in PostgreSQL and its runs in SQLite."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from agentloop.testing import FakeVendor, call
from tests.hosts.kit import TOGETHER, celery_app, running, send
from tests.support.processes import PATIENCE

pytestmark = pytest.mark.slow

GUNICORN = "gunicorn tests.hosts.shop:wsgi --preload --no-control-socket --bind fd://{}"
SERVERS = {
    "gunicorn": f"{GUNICORN} --workers 2 --threads {TOGETHER}",
    "gunicorn on gevent": f"{GUNICORN} --worker-class gevent --config python:tests.hosts.patch_early",
    "uvicorn": "uvicorn tests.hosts.shop:asgi --lifespan off --fd {}",
}


def obey(request):
    """Told "order tea", it calls `order`, and then says what that returned."""
    if request.results:
        return request.results[-1].get("data") or str(request.results)
    name, _, item = request.texts[-1].partition(" ")
    return call(name, item=item) if item else name


@pytest.fixture
def env(postgres, tmp_path):
    schema = tmp_path.name
    postgres.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.orders (id SERIAL, item TEXT)")
    database = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGUSER": "tester", "PGAPPNAME": schema}
    with FakeVendor(obey) as vendor:
        yield vendor.env | database | {"PGPASSWORD": postgres.password, "SHOP_FOLDER": str(tmp_path)}


@pytest.fixture
def exercise(postgres, env):
    def drop_connections():
        ours = f"application_name = '{env['PGAPPNAME']}'"
        postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {ours}")

    def exercise(run, stream):
        for tool in ("order", "order_async"):
            for item in (f"{tool}_before", f"{tool}_after"):
                assert run(f"{tool} {item}") == {"said": item, "stored": 1}
                drop_connections()
        assert stream("order streamed") == "streamed"
        items = [f"together_{number}" for number in range(TOGETHER)]
        with ThreadPoolExecutor(TOGETHER) as pool:
            answers = list(pool.map(run, [f"order_together {item}" for item in items]))
        assert answers == [{"said": item, "stored": 1} for item in items]

    return exercise


@pytest.mark.parametrize("server", SERVERS)
def test_django_views(server, env, exercise):
    def get(view, say):
        with urlopen(f"http://127.0.0.1:{port}/{view}?{urlencode({'say': say})}", timeout=PATIENCE) as response:
            return response.read().decode()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, command = listener.getsockname()[1], SERVERS[server].format(listener.fileno())
        with running(command, env | {"SHOP_WARMS_UP": "yes" * ("--preload" in command)}, pass_fds=[listener.fileno()]):
            exercise(lambda say: json.loads(get("run", say)), lambda say: get("stream", say))
            if "gevent" not in server:  # where Django's async views don't work
                assert json.loads(get("run_async", "order awaited")) == {"said": "awaited", "stored": 1}


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_celery_tasks(pool, env, exercise, tmp_path):
    def ask(task):
        return lambda say: send(app, tmp_path, task, say).get(PATIENCE, interval=0.02)

    worker = f"celery -A tests.hosts.shop worker -P {pool} -c {TOGETHER} --without-mingle --without-gossip"
    with celery_app(tmp_path) as app, running(worker, env | {"SHOP_WARMS_UP": "yes" * (pool == "prefork")}):
        exercise(ask("run"), ask("stream"))
