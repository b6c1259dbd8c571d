"""A real Prometheus and a real broker watch roosterd wake one machine and give up on another."""

import json
import shutil
import sys
from urllib.parse import urlencode

from tests.end_to_end.helpers import start_broker
from tests.peer_helpers import need
from tests.telemetry.watching import PROJECT, samples

SETTINGS = """
[negotiation]
interval = "1s"
[pool]
settle = "0s"
[rooster]
tick = "0.5s"
[wake]
timeout = "120s"
max_failures = 1
watts = 200
[[host]]
name = "dead"
timeout = "3s"
[mqtt]
host = "127.0.0.1"
[events]
mqtt = true
hook = ["sh", "-c", "cat >> {hooked}"]
"""
SUBSCRIBER = """
from paho.mqtt.subscribe import callback
callback(lambda _c, _d, m: print(m.topic, m.payload.decode()), "#", hostname="127.0.0.1")
"""
GRAFANA = {
    "$instance": "127.0.0.1:9400",
    "$__rate_interval": "1m",
    "$__range": "1h",
    "$group": ".*",
}


def get(pool, port, path):
    with pool.sandbox.socket() as sock:
        sock.settimeout(60)
        if sock.connect_ex(("127.0.0.1", port)):
            return ""
        sock.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        with sock.makefile() as answer:
            return answer.read().partition("\n\n")[2]


def query(pool, expression):
    """Returns the query's values that are numbers."""
    for variable, value in GRAFANA.items():
        expression = expression.replace(variable, value)
    answer = get(pool, 9090, f"/api/v1/query?{urlencode({'query': expression})}")
    results = json.loads(answer)["data"]["result"] if answer.startswith("{") else []
    return [float(each["value"][1]) for each in results if each["value"][1] != "NaN"]


def start_prometheus(pool):
    folder = shutil.copytree(PROJECT / "config/prometheus", pool.dir / "prometheus")
    file = folder / "prometheus.yml"
    file.write_text("global: {evaluation_interval: 1s}\n" + file.read_text().replace("15s", "1s"))
    options = [f"--config.file={file}", f"--storage.tsdb.path={folder}/data"]
    pool.spawn(["prometheus", *options, "--web.listen-address=127.0.0.1:9090"])


def listen_to_broker(pool):
    """Returns a function that gives all that has been published, a line each."""
    start_broker(pool)
    heard = pool.dir / "heard"
    pool.spawn([sys.executable, "-c", SUBSCRIBER], log_path=heard)
    return lambda: heard.read_text().splitlines()


def test_panels_alerts_topics_and_hook_all_tell_what_happened(pool):
    need("prometheus", "promtool", "mosquitto")
    start_prometheus(pool)
    heard, hooked = listen_to_broker(pool), pool.dir / "hooked"
    good, dead = pool.add_sleepers("good dead", cpus=1)
    dead.dead = True
    roosterd = pool.roosterd(SETTINGS.format(hooked=hooked))
    asleep = 'sum(roosterd_machines{state="asleep"})'
    pool.wait_until(lambda: query(pool, asleep) == [2], what="Prometheus sees two sleepers")
    pool.wait_until(lambda: "roosterd/status online" in heard(), what="the subscriber listens")

    pool.submit(2)
    for line in (f"{good.name}/state up", f"{dead.name}/state quarantined"):
        pool.wait_until(lambda line=line: f"roosterd/machines/{line}" in heard(), what=line)

    dashboard = json.loads((PROJECT / "config/grafana/roosterd.json").read_text())
    for panel in dashboard["panels"]:
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            pool.wait_until(lambda t=target: query(pool, t["expr"]), 60, f"{target} has data")
    alert = 'ALERTS{alertname="RoosterdMachineQuarantined"}'
    pool.wait_until(lambda: query(pool, alert), what="the alert is raised")

    page = get(pool, 9400, "/metrics")
    pool.run(["promtool", "check", "metrics"], input=page)
    found = samples(page)
    assert found["wakes_total", "wol", "up"] == found["wakes_total", "wol", "failed"] == 1
    assert found["wake_failures_total", "no_answer"] == 1
    assert found["boot_duration_seconds_count",] == 1
    assert found["energy_saved_joules_total", "default"] > 0
    assert get(pool, 9400, "/healthz") == "ok\n"

    pool.wait_until(lambda: hooked.exists() and hooked.read_text().count("\n") == 2)
    for line in hooked.read_text().splitlines():
        told = json.loads(line)
        assert told["machine"] == dead.name and told["kind"] in ("failed", "quarantined")
        assert f"roosterd/events/{told['kind']} {line}" in heard()

    roosterd.kill()
    pool.wait_until(lambda: heard()[-1] == "roosterd/status offline", what="the will is published")
