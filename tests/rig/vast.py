"""A stand-in for the REST API of vast.ai, written from its docs and client and never compared with it."""

import itertools
import operator
import re
import time

from .market import Container, FakeProvider

KEY = "account-key-5f1d0c9e7b3a"
TESTS = {"eq": operator.eq, "gt": operator.gt, "gte": operator.ge, "lte": operator.le}
NOT_FILTERS = {"type", "order", "limit", "allocated_storage"}
TOO_FAST = (429, "API requests too frequent", {"Retry-After": "0.1"})
BAD_KEY = (404, {"success": False, "error": "auth_error", "msg": "Invalid user key"})
NO_INSTANCE = (404, {"success": False, "error": "no_such_instance", "msg": "Instance not found"})
NEEDS_SECOND_FACTOR = (
    401,
    {
        "success": False,
        "error": "auth_error",
        "msg": "Authorization Error. Your key lacks proper privileges to perform this action as it "
        "requires you to have logged in using Two Factor Authentication",
    },
)
MOST_OFFERS = 64  # in one reply, whatever its limit


class FakeVast(FakeProvider):
    def __init__(self, folder):
        super().__init__(folder)
        self.offers = {}
        self.accounts = {KEY: self.instances}
        self.gives_container_key = True
        self.image_env = {}  # which the onstart script sees, and a login does not
        self.key_fault = None  # what attaching a key does to authorized_keys: see Container.spoil_keys
        self._boxes = {}  # by offer: how its instance's row differs from a healthy one
        self._ids = itertools.count(9000)

    @property
    def env(self):
        return {"VAST_URL": self.url, "VAST_API_KEY": KEY}

    @property
    def ours(self):
        return [id for id, row in list(self.instances.items()) if (row["label"] or "").startswith("orch-")]

    def offer(self, price=0.2, box=None, **fields):
        """`box`: fields for the instance's row. One with a state of its own gets no sshd."""
        id = 100 + len(self.offers)
        self.offers[id] = {
            **{"id": id, "machine_id": id + 400, "dph_total": price, "inet_down_cost": 0.0, "duration": 9e5},
            **{"verified": True, "external": False, "rentable": True, "rented": False, "reliability": 0.99},
            **{
                "gpu_name": "RTX 3090",
                "num_gpus": 1,
                "gpu_ram": 24576,
                "compute_cap": 860,
                "cuda_max_good": 12.8,
            },
            **{"cpu_name": "AMD EPYC 7302 16-Core Processor", "cpu_ram": 32000, "disk_space": 200.0},
            **{"geolocation": "Washington, US", "inet_down": 800.0},
            **fields,
        }
        self._boxes[id] = box or {}
        return id

    def add_instance(self, label=None, onstart="", **fields):
        id = next(self._ids)
        row = {
            "id": id,
            "label": label,
            "actual_status": "running",
            "status_msg": None,
            "start_date": time.time(),
        }
        row |= {
            "cur_state": "running",
            "intended_status": "running",
            "next_state": "running",
            "machine_id": 7,
        }
        row |= {
            "dph_total": 0.5,
            "ssh_host": None,
            "ssh_port": None,
            "public_ipaddr": None,
            "jupyter_token": "secret",
        }
        if "actual_status" not in fields:
            env = {"CONTAINER_ID": str(id), **self.image_env}
            if self.gives_container_key:
                env["CONTAINER_API_KEY"] = f"instance-key-{id}"
            self.containers[id] = Container(self.folder / str(id), onstart, env)
            port = self.containers[id].port
            row |= {"public_ipaddr": "127.0.0.1\n", "ports": {"22/tcp": [{"HostPort": str(port)}]}}
            row |= {"ssh_host": "127.0.0.1", "ssh_port": port, "image_runtype": "ssh_direc ssh_proxy"}
        self.instances[id], self.labels[id] = row | fields, label
        return id

    def route(self, request):
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        id = int((re.findall(r"/(\d+)/", request.path) or [0])[0])
        call = request.method, re.sub(r"/\d+/", "/ID/", request.path)
        if key == f"instance-key-{id}" and call == ("DELETE", "/api/v0/instances/ID/"):
            return "self-destruct", lambda: self._destroy(self.instances, id)
        if key not in self.accounts:
            return "refused", lambda: BAD_KEY
        rows = self.accounts[key]
        if request.method == "DELETE" or request.path.endswith("/ssh/"):
            self.touched.append(id)
        return {
            ("POST", "/api/v0/bundles/"): ("search", lambda: self._search(request.json)),
            ("PUT", "/api/v0/asks/ID/"): ("create", lambda: self._create(id, request.json)),
            ("POST", "/api/v0/instances/ID/ssh/"): ("attach", lambda: self._attach(id, request.json)),
            ("GET", "/api/v1/instances/"): ("list", lambda: self._list(rows, request.query)),
            ("GET", "/api/v0/instances/"): ("retired", lambda: (410, {"error": "deprecated_endpoint"})),
            ("GET", "/api/v0/instances/ID/"): ("show", lambda: (200, {"instances": rows.get(id)})),
            ("DELETE", "/api/v0/instances/ID/"): ("destroy", lambda: self._destroy(rows, id)),
        }.get(call, ("unknown", lambda: (404, "Not Found")))

    def _search(self, query):
        filters = [(f, *test) for f in query.keys() - NOT_FILTERS for test in query[f].items()]
        rows = [o for o in self.offers.values() if all(TESTS[op](o[f], value) for f, op, value in filters)]
        return 200, {
            "offers": sorted(rows, key=lambda row: row["dph_total"])[: min(query["limit"], MOST_OFFERS)]
        }

    def _create(self, id, order):
        offer = self.offers.get(id)
        if not offer or offer["rented"]:
            return 404, {"success": False, "error": "invalid_args", "msg": "error 404/3603: no_such_ask"}
        assert order["cancel_unavail"] is True and order["disk"] >= 8 and len(order["onstart"]) <= 4048
        assert "ssh" in order["runtype"] and order["image"] and order.get("price") is None
        offer["rented"] = True
        fields = {"dph_total": offer["dph_total"], "machine_id": offer["machine_id"], **self._boxes[id]}
        new = self.add_instance(order["label"], order["onstart"], **fields)
        return 200, {"success": True, "new_contract": new, "instance_api_key": f"instance-key-{new}"}

    def _attach(self, id, body):
        if id not in self.instances:
            return NO_INSTANCE
        if id in self.containers:
            self.containers[id].admit(body["ssh_key"])
            if self.key_fault:
                self.containers[id].spoil_keys(self.key_fault)
        return 200, {"success": True}

    def _list(self, rows, query):
        later = [rows[id] for id in sorted(rows) if id > int(query.get("after_token", 0))]
        page = later[: min(int(query.get("limit", 25)), 25)]
        token = str(page[-1]["id"]) if len(later) > len(page) else None
        return 200, {"success": True, "instances": page, "total_instances": len(rows), "next_token": token}

    def _destroy(self, rows, id):
        if id not in rows:
            return NO_INSTANCE
        self.remove(id)
        return 200, {"success": True}
