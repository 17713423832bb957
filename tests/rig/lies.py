"""Seeded faults for a fake provider: any call may fail, stall, lie, or take effect late or twice."""

import itertools
import threading
import time
from collections import Counter

from .gpueater import EXPIRED
from .market import DRIP, HANG_UP
from .vast import BAD_KEY, NO_INSTANCE, FakeVast

# Each step of a provider, by what it does.
VAST = {step: step for step in ("search", "create", "attach", "list", "show", "destroy")}
EATER = {"launch_ondemand_instance": "create", "instance_list": "list", "force_terminate": "destroy"}
EATER |= dict.fromkeys(["login", "ondemand_launch_list"], "search")
EATER |= dict.fromkeys(["ssh_keys", "register_ssh_key", "delete_ssh_key"], "attach")
# How often a step is picked, and among how many of its first calls.
ODDS = {
    "search": (1, 2),
    "create": (10, 1),
    "attach": (2, 3),
    "list": (8, 5),
    "show": (4, 2),
    "destroy": (6, 2),
}
ANYWHERE = ["fails", "fails after working", "too fast", "too fast but works", "stalls", "works late"]
LIES = {
    "create": ["works twice", "works again later", "names a stranger", "refuses but works", "listed late"],
    "list": ["omits ours", "never ends"],
    "show": ["denies it", "shows a stranger"],
    "destroy": ["agrees and does nothing", "denies it"],
    "attach": ["agrees and does nothing"],
}
SLOW = ["drips", "asks for a day"]  # each costs half a minute or more


class Liar:
    """Takes over every step of `fake`. `before_call(kind)` runs ahead of each answer."""

    def __init__(self, fake, rng, strangers, slow, before_call):
        self.dealt = []
        self.unannounced = set()  # late boxes that no reply gave a reason to wait for
        self.outage = None
        self.may_hide = True
        self._fake, self._rng, self._strangers, self._before_call = fake, rng, strangers, before_call
        self._vast = isinstance(fake, FakeVast)
        self._calls, self._threads, self._plan = Counter(), [], {}
        self._doubled = False
        self._pages = itertools.count(10**6)
        steps = VAST if self._vast else EATER
        kinds = sorted(set(steps.values()))
        for kind in rng.choices(kinds, [ODDS[kind][0] for kind in kinds], k=rng.randint(2, 6)):
            call = rng.randrange(ODDS[kind][1])
            while (kind, call) in self._plan:
                call += 1
            fault = rng.choice(ANYWHERE + 2 * LIES.get(kind, []))
            # A create has minutes to answer, which is too long to try here.
            self._plan[kind, call] = (
                rng.choice(SLOW) if slow and kind != "create" and rng.random() < 0.06 else fault
            )
        if rng.random() < 0.12:
            self.outage = rng.choice([("list", "never ends"), ("list", "bad key"), ("destroy", "bad key")])
        for step, kind in steps.items():
            fake.always[step] = lambda ordinary, kind=kind: self._answer(kind, ordinary)

    def settle(self):
        """Waits until all that was to happen late has happened."""
        for thread in self._threads:
            thread.join()

    def stop(self):
        self._fake.always.clear()
        self.settle()

    def _answer(self, kind, ordinary):
        self._threads.append(threading.current_thread())  # it may outlast a caller that is killed
        fault = self._plan.pop((kind, self._calls[kind]), None)
        self._calls[kind] += 1
        self._before_call(kind)
        if self.outage and self.outage[0] == kind and self._calls["create"]:
            fault = self.outage[1]
            if f"{kind} {fault} for good" not in self.dealt:
                self.dealt.append(f"{kind} {fault} for good")
        elif not fault or (fault == "omits ours" and not self.may_hide):
            return ordinary()
        else:
            self.dealt.append(f"{kind} {fault}")
        if fault in ("omits ours", "refuses but works"):
            self.may_hide = False  # nobody can find a box that every answer denies
        return getattr(self, "_" + fault.replace(" ", "_"))(ordinary)

    def _later(self, ordinary):
        def work():
            with self._fake.lock:
                before = set(self._fake.instances)
                self._again(ordinary)
                # Every create has its box already, as far as anyone can tell. But a destroy is read back.
                if self._doubled and self._calls["destroy"]:
                    self.unannounced |= self._fake.instances.keys() - before

        timer = threading.Timer(self._rng.uniform(0.3, 5), work)
        timer.start()
        self._threads.append(timer)

    def _again(self, ordinary):
        for offer in getattr(self._fake, "offers", {}).values():
            offer["rented"] = False
        return ordinary()

    def _fails(self, ordinary):
        odd = (200, {"success": False} if self._vast else {"error": "busy"})
        return self._rng.choice([HANG_UP, (502, "Bad Gateway"), (500, {}), (200, "<html>"), odd])

    def _fails_after_working(self, ordinary):
        ordinary()
        return self._fails(ordinary)

    def _too_fast(self, ordinary):
        return (429, "API requests too frequent", {"Retry-After": "0.2"}) if self._vast else EXPIRED

    def _too_fast_but_works(self, ordinary):
        ordinary()
        return self._too_fast(ordinary)

    def _asks_for_a_day(self, ordinary):
        return 429, "API requests too frequent", {"Retry-After": "86400"}

    def _stalls(self, ordinary):
        time.sleep(self._rng.uniform(0.5, 7))
        return ordinary()

    def _drips(self, ordinary):
        return DRIP

    def _works_late(self, ordinary):
        self._later(ordinary)
        return self._rng.choice([self._fails, self._too_fast])(ordinary)

    def _agrees_and_does_nothing(self, ordinary):
        return 200, {"success": True, "data": None}

    def _listed_late(self, ordinary):
        self._later(ordinary)
        return self._agrees_and_does_nothing(ordinary)

    def _works_twice(self, ordinary):
        self._doubled = True
        ordinary()
        return self._again(ordinary)

    def _works_again_later(self, ordinary):
        self._doubled = True
        self._later(ordinary)
        return ordinary()

    def _names_a_stranger(self, ordinary):
        self._again(ordinary)
        reply = {"success": self._rng.random() < 0.5, "new_contract": self._rng.choice(self._strangers)}
        return 200, reply | {"data": None}

    def _refuses_but_works(self, ordinary):
        ordinary()
        refusals = [(410, {"error": "no_such_ask"}), (400, {"error": "insufficient_credit"}), BAD_KEY]
        return self._rng.choice(refusals) if self._vast else self._bad_key(ordinary)

    def _bad_key(self, ordinary):
        return BAD_KEY if self._vast else (302, "", {"Location": "/"})

    def _omits_ours(self, ordinary):
        rows = [self._fake.instances[id] for id in self._strangers if id in self._fake.instances]
        return 200, {"instances": rows[:25], "next_token": None, "data": rows}

    def _never_ends(self, ordinary):
        if not self._vast:
            return 200, '{"data": [{"tag": "cut short'
        page = next(self._pages)
        return 200, {"instances": [{"id": page}] if page % 7 else [], "next_token": str(page)}

    def _denies_it(self, ordinary):
        return self._rng.choice([NO_INSTANCE, (200, {"instances": None})])

    def _shows_a_stranger(self, ordinary):
        return 200, {"instances": self._fake.instances.get(self._rng.choice(self._strangers))}
