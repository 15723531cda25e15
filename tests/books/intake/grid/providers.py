"""The five providers on loopback: their recorded values and error bodies, behind their documented limits."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta

from pytest_httpserver import HTTPServer
from werkzeug import Response

from tests.harness import shared

KEY, USER, PASSWORD = "key-7f3a9c", "grace", "pass-91be44"
when = datetime.fromisoformat


def recorded(name):
    return json.loads(shared(f"outside/{name}").read_text())


def table(name, **options):
    return list(csv.reader(shared(f"outside/{name}").read_text(encoding="utf-8-sig").splitlines(), **options))[1:]


def reply(body, status=200, headers=None):
    return Response(body if isinstance(body, str) else json.dumps(body), status, headers)


class Server(HTTPServer):
    def thread_target(self):
        self.server.serve_forever(poll_interval=0.01)  # or each test would take half a second to stop it


class Providers:
    """A test fills in the values. `instead` answers for everyone while it is set."""

    def __init__(self):
        self.instead, self.calls = None, []
        self.free_key, self.maps, self.coming_prices = False, [], []
        self.neso = []
        self.logins, self.uses_a_token, self.watttime = 0, 1000, []
        self.watttime_regions = {"co2_moer": "CAISO_NORTH", "co2_aoer": "CAISO"}
        self.odre = {"eco2mix-national-tr": [], "eco2mix-national-cons-def": []}
        self.charts_calls_left, self.charts = 4, {}
        self.server = Server("127.0.0.1", threaded=True)
        self.server.expect_request(re.compile(".*")).respond_with_handler(self._answer)

    def feed(self, provider, **settings):
        return {"provider": provider, "url": self.server.url_for(f"/{provider}"), **settings}

    def _answer(self, request):
        _, provider, path = request.path.split("/", 2)
        self.calls.append((path, request.args.to_dict()))
        return (self.instead or getattr(self, "_" + provider.replace("-", "_")))(path, request)

    def _electricity_maps(self, path, request):
        query, endpoint = request.args, path.split("/")[1]
        assert query["disableCallerLookup"] == "true"
        if request.headers.get("auth-token") != KEY:
            return reply(recorded("electricitymaps/v3_error_401_token.json"), 401)
        if endpoint == "combined":
            found = {"zone": query["zone"], "data": self.coming_prices, "temporalGranularity": "hourly"}
            return reply(found) if self.coming_prices else reply({"message": "No data"}, 404)
        if endpoint != "past-range":
            return reply(recorded(f"electricitymaps/v4_{endpoint}.json"))
        if self.free_key:
            return reply(recorded("electricitymaps/v4_error_401_plan.json"), 401)
        start, end = when(query["start"]), when(query["end"])
        assert timedelta(0) < end - start <= timedelta(days=10)
        rows = [row for row in self.maps if start <= when(row["datetime"]) < end]
        return reply({"zone": query["zone"], "data": rows}) if rows else reply({"message": "No data"}, 404)

    def _neso(self, path, request):
        stamp = r"(\d{4}-\d\d-\d\dT\d\d:\d\dZ)"
        regional, *ends, place = re.fullmatch(rf"(regional/)?intensity/{stamp}/{stamp}(?:/(\w+)/\w+)?", path).groups()
        first, last = map(when, ends)
        assert timedelta(0) < last - first <= timedelta(days=14)
        if regional:
            return reply(recorded(f"neso/regional_{place}_range.json") if first.year > 2018 else None)
        ending = ((row, when(row["to"])) for row in self.neso)
        return reply({"data": [row for row, end in ending if first <= end <= last and end.year == first.year]})

    def _watttime(self, path, request):
        if path == "login":
            if (request.authorization.username, request.authorization.password) != (USER, PASSWORD):
                return reply(shared("outside/watttime/error_403_body.txt").read_text(), 403)
            self.logins, self._uses = self.logins + 1, 0
            return reply({"token": f"token-{self.logins}"})
        self._uses += 1
        if request.authorization.token != f"token-{self.logins}" or self._uses > self.uses_a_token:
            return reply("Jwt is expired", 401)
        query, example = request.args, recorded("watttime/historical.docs-example.json")
        if query["region"] != self.watttime_regions[query["signal_type"]]:
            return reply(recorded("watttime/error_invalid_scope.json"), 403)
        if path == "v3/forecast":
            assert query["signal_type"] == "co2_moer"
            assert int(query["horizon_hours"]) <= 72
            return reply(example)
        start, end = when(query["start"]), when(query["end"])
        assert start.tzinfo
        assert end - start <= timedelta(days=32)
        if query["signal_type"] == "co2_aoer":
            example["meta"] |= {"region": query["region"], "signal_type": "co2_aoer", "data_point_period_seconds": 3600}
            example["data"] = self.watttime
        return reply(example | {"data": [row for row in example["data"] if start <= when(row["point_time"]) <= end]})

    def _eco2mix(self, path, request):
        query = request.args
        limit, offset = int(query["limit"]), int(query["offset"])
        assert limit <= 100
        assert offset + limit <= 10_000
        assert query["order_by"] == "date_heure"  # or pages would overlap
        start, end = map(when, re.findall(r"date'(.*?)'", query["where"]))
        rows = [row for row in self.odre[path.split("/")[2]] if start <= when(row["date_heure"]) < end]
        rows.sort(key=lambda row: when(row["date_heure"]))
        return reply({"total_count": len(rows), "results": rows[offset : offset + limit]})

    def _energy_charts(self, path, request):
        query = request.args
        self.charts_calls_left -= 1
        if self.charts_calls_left < 0:
            return reply("Too Many Requests", 429, {"Retry-After": "28"})
        start, end = when(query["start"]), when(query["end"])
        assert end - start <= timedelta(days=366)
        if not (found := self.charts.get(query["bzn" if path == "price" else "country"])):
            return reply("unknown place", 400)
        kept = [k for k, t in enumerate(found["unix_seconds"]) if start <= datetime.fromtimestamp(t, UTC) <= end]
        cut = {key: [value[k] for k in kept] if isinstance(value, list) else value for key, value in found.items()}
        return reply(cut) if kept else reply("no content available", 404)
