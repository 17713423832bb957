"""A stand-in for GPUEater's API, written from its clients and never compared with it."""

import itertools
import json

from .market import Container, FakeProvider

LOGIN = {"email": "user@example.org", "password": "eater-password-93c1"}
EXPIRED = (302, "<html>Log in</html>", {"Location": "/login?session_timeout=1"})
PRODUCTS = [
    {"id": 1, "name": "n1.p400", "price": 0.1, "device_desc": "NVIDIA Quadro P400", "pool": []},
    {"id": 2, "name": "n1.p4000", "price": "0.75", "device_desc": "NVIDIA Quadro P4000", "pool": [{}]},
    {"id": 3, "name": "a1.vegafe", "price": 0.6, "device_desc": "Radeon Vega Frontier Edition", "pool": [{}]},
]
IMAGES = {
    "a": {"name": "Ubuntu16.04 x64", "alias": "ubuntu16"},
    "b": {"name": "NVIDIA-410.48 Ubuntu16.04 x64", "alias": "nvidia16"},
    "c": {"name": "NVIDIA-410.48 Ubuntu18.04 x64", "alias": "nvidia18"},
    "d": {"name": "AMD-ROCm1.9 Ubuntu18.04 x64", "alias": "rocm18"},
}


class FakeGpuEater(FakeProvider):
    def __init__(self, folder):
        super().__init__(folder)
        self.keys = {}
        self.sessions = set()
        self._ids = itertools.count(1)

    def add_instance(self, tag, **fields):
        id = f"i-{next(self._ids)}"
        self.instances[id] = {"instance_id": id, "machine_resource_id": 77, "tag": tag, "state": "RUNNING"}
        self.instances[id] |= fields
        self.labels[id] = tag
        return id

    def route(self, request):
        action = request.path.removeprefix("/console/servers/")
        if request.path == "/api_login":
            return "login", lambda: self._login(request.form)
        if request.headers.get("Cookie") not in self.sessions:
            return "expired", lambda: EXPIRED
        form = request.form
        if action == "force_terminate":
            self.touched.append(form["instance_id"])
        key = self.keys.get(form.get("ssh_key_id"))  # now: a launch may take effect late
        handler = {
            ("GET", "ondemand_launch_list"): self._menu,
            ("GET", "ssh_keys"): lambda: list(self.keys.values()),
            ("POST", "register_ssh_key"): lambda: self._register(form),
            ("POST", "delete_ssh_key"): lambda: self.keys.pop(form["id"], None),
            ("POST", "launch_ondemand_instance"): lambda: self._launch(form, key),
            ("GET", "instance_list"): lambda: list(self.instances.values()),
            ("POST", "force_terminate"): lambda: self._terminate(form),
        }[request.method, action]
        if action == "force_terminate" and form["instance_id"] not in self.instances:
            return action, lambda: (200, {"data": None, "error": "no such instance"})
        return action, lambda: (200, {"data": handler(), "error": None})

    def _login(self, form):
        if form != LOGIN:
            return 200, {"error": "no"}
        cookie = f"session={next(self._ids)}"
        self.sessions.add(cookie)
        return 200, {}, {"Set-Cookie": f"{cookie}; Path=/"}

    def _menu(self):
        products = [dict(product, memory=12288, root_storage=80, cpu=4) for product in PRODUCTS]
        return {"products": products, "images": IMAGES, "ssh_keys": list(self.keys.values())}

    def _register(self, form):
        id = str(next(self._ids))
        self.keys[id] = {"id": id, **form}

    def _launch(self, form, key):
        id = self.add_instance(form["tag"])
        box = self.containers[id] = Container(self.folder / id)
        box.admit(key["public_key"])
        self.instances[id] |= {"ipv4": "127.0.0.1", "sshd_user": "root", "sshd_port": box.port}

    def _terminate(self, form):
        assert json.loads(form["instances"]) == [
            {"instance_id": form["instance_id"], "machine_resource_id": 77}
        ]
        assert form["machine_resource_id"] == "77"
        if form["instance_id"] in self.instances:
            self.remove(form["instance_id"])
