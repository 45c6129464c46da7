"""A small cloud as it really is, which talks to the scheduler through a bad network.

The world knows where each instance runs, and judges the scheduler's claims against that. It shares
no code with the product. It makes only the promises that no scheduler could do without:

- Every copy of a message arrives within ``TTL`` of the first being sent, or never.
- A caller sends one call for an instance at a time, and repeats it until it is answered.
- A caller renews its pending claim, or else finishes its work within ``TTL``.
- An instance stops running on a host before its caller gives up the room there.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from scheduler_service.exceptions import InvalidRequest, NoValidHost
from tests.support.cloud import GIB, Cloud, guest, host, ram
from tests.support.nova import flavor, obj

TTL = 100
HOSTS = {"a": 8, "b": 8, "c": 6}  # Each host's memory, in GiB like every size here.
SIZES = [1, 2, 2, 3, 4]
GROUPS = {"apart": "anti-affinity", "together": "affinity"}
MOST_INSTANCES = 4
# How a caller says that its work is done. Only the first kind has claim ids, and renews.
STYLES = ["ids", "confirm", "report_build", "host reports"]


@dataclass(eq=False)
class Instance:
    uuid: str
    style: str
    group: str | None
    sizes: dict = field(default_factory=dict)  # Its size on each host that runs it.
    work: object = None  # Its caller's job: a generator that yields a call, or None to pause.
    call: object = None  # The call that the caller is waiting on.
    claim_id: str | None = None
    asked_at: float = 0  # When the caller last asked for room, or renewed it.
    changes: int = 0
    deleted: tuple | None = None  # When it was deleted, and the sizes that it had.
    is_stray: bool = False  # It has moved or come back without the scheduler.
    believable_at: float = 0  # From then on, one report of a stray must be enough to hold its room.
    earlier_hosts: set = field(default_factory=set)


@dataclass(eq=False)
class Message:
    method: str
    arguments: dict
    request_id: str
    sent_at: float
    host: str | None
    about: dict  # For each instance that it speaks of, ``changes`` as it was at the time.
    is_answered: bool = False
    answer: object = None


class World:
    def __init__(self, styles=STYLES):
        self.cloud = Cloud([host(name, gib) for name, gib in HOSTS.items()], claim_ttl=TTL)
        self.styles, self.instances, self.in_flight = styles, [], []
        self.story, self.seen = [], Counter()
        self._began, self._numbers = self.cloud.now, itertools.count()
        self._deliveries, self._held_at, self._room = 0, None, None

    @property
    def now(self):
        return self.cloud.now - self._began

    def tell(self, line):
        self.story.append(f"{self.now:5.0f} s  {line}")

    # The events.

    def a_caller_works(self, rng):
        alive = [each for each in self.instances if each.work or each.sizes]
        if len(alive) < MOST_INSTANCES and rng.randrange(2 * len(alive) + 1) == 0:
            group = rng.choice([None, None, "apart", "apart", "together"])
            instance = Instance(f"vm{len(self.instances)}", rng.choice(self.styles), group)
            self.tell(f"{instance.uuid} is wanted, in group {group}, by style {instance.style!r}")
            self.instances.append(instance)
            instance.work = self._build(instance, rng)
        else:
            instance = rng.choice(alive)
        if not instance.work:
            jobs = [self._delete] + [self._move] * (0 if instance.is_stray else 7)
            instance.work = rng.choice(jobs)(instance, rng)
        for _ in range(rng.choice([1, 2, 4, 8])):
            if instance.work:
                self._advance(instance, rng)

    def a_host_reports(self, rng):
        self._send(self._report(rng.choice(list(HOSTS)), rng), rng)

    def a_message_arrives(self, rng):
        if self.in_flight:
            message = rng.choice(self.in_flight)
            if rng.random() < 0.8:
                self.in_flight.remove(message)
            self._deliver(message)

    def time_passes(self, rng):
        for _ in range(rng.choice([1, 1, 1, 2, 5])):
            self._wait(rng.choice([1, 10, 30, 45]), rng)

    def an_instance_strays(self, rng):
        idle = [each for each in self.instances if not each.work and (each.sizes or each.deleted)]
        if not idle:
            return
        instance = rng.choice(idle)
        instance.is_stray = True
        self.tell(f"{instance.uuid} acts without the scheduler")
        if instance.sizes:
            [(source, size)] = instance.sizes.items()
            target = rng.choice([name for name in HOSTS if name != source])
            # If the source deletes it, a report from an earlier host looks just like a late one.
            instance.believable_at = self.now + 2 * TTL * (target in instance.earlier_hosts)
            self._stop(instance, source, rng)
            self._run(instance, target, size, rng)
            self.seen["move without the scheduler"] += 1
        else:
            deleted_at, sizes = instance.deleted
            # For so long, a report of it may be a late one. A late deletion starts that time again.
            instance.believable_at = deleted_at + 2 * TTL
            self._run(instance, *next(iter(sizes.items())), rng)
            self.seen["return without the scheduler"] += 1

    def settle(self, rng):
        """Let the callers finish and the network drain, while the hosts go on reporting."""
        self.tell("the world settles")
        for instance in self.instances:
            self._hurry(instance)
        rng.shuffle(self.in_flight)
        while self.in_flight:
            self._deliver(self.in_flight.pop())
        # Only a report with sizes can tell the size of an instance that no caller has confirmed.
        unconfirmed = any(
            each.sizes and (each.is_stray or each.style == "host reports")
            for each in self.instances
        )
        kind = "sizes" if unconfirmed else rng.choice(["sizes", "uuids", "sync"])
        for _ in range(7):
            self.cloud.now += 0.45 * TTL
            for name in rng.sample(list(HOSTS), len(HOSTS)):
                self._deliver(self._listing(name, kind, self._residents(name), complete=True))

    # The callers' jobs.

    def _build(self, instance, rng):
        size = rng.choice(SIZES)
        hosts = yield from self._select(instance, size)
        if not hosts:
            yield
            hosts = yield from self._select(instance, size := min(SIZES))
        while hosts:
            name, *alternates = hosts
            yield
            self._run(instance, name, size, rng)
            yield
            if rng.random() < 0.7:
                yield from self._say_built(instance, name, rng)
                return
            self._stop(instance, name, rng)
            if instance.style in ("ids", "report_build"):
                yield self._report_build(instance, succeeded=False)
            elif instance.style == "host reports":
                # This caller never releases a running instance, and silence alone frees nothing.
                yield self._deletion(name, instance)
            if not alternates or rng.random() < 0.2:
                break
            self.seen["alternate"] += 1
            hosts = yield from self._select(instance, size, force_hosts=alternates[:1])
            hosts = hosts and hosts + alternates[1:]
        yield self._call(instance, "release", instance_uuids=[instance.uuid])

    def _say_built(self, instance, name, rng):
        if instance.style == "host reports":
            yield self._listing(name, rng.choice(["sizes", "uuids", "update"]), [instance])
        elif instance.style == "report_build" or (instance.style == "ids" and rng.random() < 0.5):
            answer = yield self._report_build(instance, succeeded=True)
            assert not isinstance(answer, InvalidRequest), "a good build is refused"
        else:
            yield from self._settle_claim(instance, "confirm")

    def _move(self, instance, rng):
        [(source, old)] = instance.sizes.items()
        size, where = rng.choice(
            [
                (old, {"ignore_hosts": [source]}),
                (old, {"ignore_hosts": [source]}),
                (rng.choice(SIZES), {"force_hosts": [source]}),
                (rng.choice(SIZES), {}),
            ]
        )
        if not (hosts := (yield from self._select(instance, size, **where))):
            return
        target, began = hosts[0], self.now
        yield
        self._run(instance, target, size, rng)
        yield
        self.seen["resize in place" if target == source else "move"] += 1
        self.seen["move longer than claim_ttl"] += self.now - began > TTL
        if rng.random() < 0.3:
            if target == source:
                self._run(instance, source, old, rng)
            else:
                self._stop(instance, target, rng)
            yield from self._settle_claim(instance, "revert")
        elif target != source and instance.style == "host reports":
            yield self._listing(target, "update", [instance])
            self._stop(instance, source, rng)
            yield self._deletion(source, instance)
        else:
            if target != source:
                self._stop(instance, source, rng)
            yield from self._settle_claim(instance, "confirm")

    def _delete(self, instance, rng):
        [name] = sizes = dict(instance.sizes)
        self._stop(instance, name, rng)
        if instance.style == "host reports" and not instance.is_stray:
            yield self._deletion(name, instance)
        else:
            yield self._call(instance, "release", instance_uuids=[instance.uuid])
        instance.deleted = self.now, sizes

    def _select(self, instance, size, **where):
        """Return the chosen host and its alternates, or nothing if the call is refused."""
        request = {"resources": ram(size), "project_id": "p", **where}
        if instance.group:
            request["group"] = {"id": instance.group, "policy": GROUPS[instance.group]}
        instance.asked_at, instance.claim_id = self.now, None
        answer = yield self._call(
            instance,
            "select_destinations",
            spec_obj=request,
            instance_uuids=[instance.uuid],
            return_objects=True,
            return_alternates=True,
        )
        if isinstance(answer, Exception):
            self.seen["refusal"] += 1
            return []
        if instance.style == "ids":
            instance.claim_id = answer[0][0]["claim_id"]
        return [choice["host"] for choice in answer[0]]

    def _settle_claim(self, instance, method):
        ids = {"claim_ids": [instance.claim_id]} if instance.claim_id else {}
        answer = yield self._call(instance, method, instance_uuids=[instance.uuid], **ids)
        if method == "confirm":
            assert not isinstance(answer, InvalidRequest), "a timely confirm is refused"

    def _report_build(self, instance, succeeded):
        ids = {"claim_id": instance.claim_id} if instance.claim_id else {}
        return self._call(
            instance, "report_build", instance_uuid=instance.uuid, succeeded=succeeded, **ids
        )

    def _advance(self, instance, rng=None):
        """Take a job one step on. Without ``rng``, the network behaves."""
        call = instance.call
        if call and not call.is_answered:
            if rng and rng.random() < 0.5:
                self.in_flight.append(call)
            fate = rng.choice(["lost", "reply lost"] + ["answered"] * 6) if rng else "answered"
            if fate != "lost":
                self._deliver(call, is_heard=fate == "answered")
        if not call or call.is_answered:
            try:
                instance.call = instance.work.send(call and call.answer)
            except StopIteration:
                instance.work = instance.call = instance.claim_id = None
            self.check()

    def _hurry(self, instance):
        while instance.work:
            self._advance(instance)

    def _wait(self, seconds, rng):
        too_old = self.now + seconds - TTL
        for instance in self.instances:
            if instance.call and instance.call.sent_at <= too_old:
                self._hurry(instance)
            if instance.work and instance.asked_at <= too_old:
                self._renew(instance, rng)
        for message in [each for each in self.in_flight if each.sent_at <= too_old]:
            self.in_flight.remove(message)
            if rng.random() < 0.5:
                self._deliver(message)
        self.cloud.now += seconds
        self.check()

    def _renew(self, instance, rng):
        if not instance.claim_id:
            self._hurry(instance)
            return
        renewal = self._call(instance, "renew", instance_uuids=[instance.uuid])
        self._deliver(renewal)
        instance.asked_at = self.now
        if rng.random() < 0.3:
            self.in_flight.append(renewal)

    # The hosts.

    def _run(self, instance, name, size, rng):
        instance.sizes[name] = size
        instance.changes += 1
        self.tell(f"{instance.uuid} REALLY RUNS on {name} with {size} GiB")
        if rng.random() < 0.7:
            self._send(self._report(name, rng), rng)

    def _stop(self, instance, name, rng):
        if rng.random() < 0.4:
            self._send(self._report(name, rng), rng)
        del instance.sizes[name]
        instance.earlier_hosts.add(name)
        instance.changes += 1
        self.tell(f"{instance.uuid} REALLY STOPS on {name}")
        if rng.random() < 0.6:
            self._send(self._deletion(name, instance), rng)

    def _residents(self, name):
        return [each for each in self.instances if name in each.sizes]

    def _report(self, name, rng):
        kind, listed = rng.choice(["sizes", "uuids", "sync", "update"]), self._residents(name)
        complete = kind == "sync" or (kind != "update" and rng.random() < 0.6)
        if not complete:
            listed = [each for each in listed if rng.random() < 0.8]
        return self._listing(name, kind, listed, complete)

    def _listing(self, name, kind, listed, complete=False):
        sizes = {each.uuid: each.sizes[name] for each in listed}
        if kind == "sync":
            method, arguments = "sync_instance_info", {"instance_uuids": list(sizes)}
        elif kind == "update":
            objects = [
                obj("Instance", "2.8", uuid=uuid, flavor=flavor(memory_mb=size * GIB))
                for uuid, size in sizes.items()
            ]
            method = "update_instance_info"
            arguments = {"instance_info": obj("InstanceList", "2.6", objects=objects)}
        else:
            guests = [
                guest(*pair) if kind == "sizes" else {"uuid": pair[0]} for pair in sizes.items()
            ]
            entry = host(name, HOSTS[name], instances=guests)
            arguments = {"host": entry, "complete": complete}
            return self._message("report_host", arguments, listed, name)
        return self._message(method, {"host_name": name, **arguments}, listed, name)

    def _deletion(self, name, instance):
        arguments = {"host_name": name, "instance_uuid": instance.uuid}
        return self._message("delete_instance_info", arguments, [instance], name)

    # The network.

    def _call(self, instance, method, **arguments):
        return self._message(method, arguments, [instance])

    def _message(self, method, arguments, instances, name=None):
        about = {each: each.changes for each in instances}
        return Message(method, arguments, f"req-{next(self._numbers)}", self.now, name, about)

    def _send(self, message, rng):
        fate = rng.choice(["prompt", "prompt", "late", "late", "twice", "lost"])
        if fate in ("late", "twice"):
            self.in_flight.append(message)
        if fate in ("prompt", "twice"):
            self._deliver(message)

    def _deliver(self, message, is_heard=True):
        self._deliveries += 1
        try:
            context = {"request_id": message.request_id}
            answer = self.cloud.call(message.method, context, **message.arguments)
        except (NoValidHost, InvalidRequest) as error:
            assert not message.host, f"a host's report is refused: {error}"
            answer = error
        outdated = [each for each, changes in message.about.items() if each.changes != changes]
        self.seen[f"outdated {message.method}"] += bool(outdated)
        self.tell(_describe(message, answer))
        if is_heard and not message.is_answered:
            message.is_answered, message.answer = True, answer
        reported = []
        if message.host and message.method != "delete_instance_info":
            reported = [each for each in message.about if each not in outdated]
        self.check([each for each in reported if self.now > each.believable_at])

    # The verdicts. They leave out strays, since the scheduler cannot know what those are doing.

    def check(self, just_reported=()):
        placed = [each for each in self.instances if each.sizes and not each.is_stray]
        for name, capacity in HOSTS.items():
            assert sum(each.sizes.get(name, 0) for each in placed) <= capacity, (
                f"{name} is overfull"
            )
        for one, other in itertools.combinations(placed, 2):
            if one.group and one.group == other.group:
                is_shared = bool(one.sizes.keys() & other.sizes.keys())
                assert is_shared == (one.group == "together"), f"group {one.group} is broken"
        held = self._held()
        for each in placed:
            for name, size in each.sizes.items():
                assert held[each.uuid, name] >= size, f"{each.uuid} has lost its room on {name}"
        for each in just_reported:
            for name in each.sizes if each.is_stray else ():
                assert (each.uuid, name) in held, f"{each.uuid} is not believed to be on {name}"

    def check_settled(self):
        strays = {each.uuid for each in self.instances if each.is_stray}
        real = [
            (each.uuid, name, size, None if each.is_stray else each.group)
            for each in self.instances
            for name, size in each.sizes.items()
        ]
        claimed = [
            (uuid, name, size, None if uuid in strays else group)
            for uuid, name, size, group in self._claims()
        ]
        assert Counter(claimed) == Counter(real), f"the claims are {claimed}, and not {real}"
        assert all(state == "confirmed" for *_, state in self.cloud.claims()), "a claim is pending"
        warnings = self.cloud.call("status")["warnings"]
        assert "conflict" not in [each["kind"] for each in warnings], "a conflict is left"

    def _held(self):
        """Return each instance's room on each host. Only a message or time can change that."""
        if self._held_at != (moment := (self.now, self._deliveries)):
            self._held_at, self._room = moment, Counter()
            for uuid, name, size, _ in self._claims():
                self._room[uuid, name] = max(self._room[uuid, name], size)
        return self._room

    def _claims(self):
        for claim in self.cloud.manager.claims():
            size = claim["resources"].get("MEMORY_MB", 0) // GIB
            yield claim["instance_uuid"], claim["host"], size, (claim["group"] or {}).get("id")


def _describe(message, answer):
    """One line of the story that a failure prints."""
    said = [message.host or "", *(each.uuid for each in message.about)]
    for arguments in (message.arguments, message.arguments.get("spec_obj", {})):
        keys = ("complete", "succeeded", "resources", "force_hosts", "ignore_hosts")
        said += [f"{key}={arguments[key]}" for key in keys if key in arguments]
    if isinstance(answer, list):
        answer = answer[0][0]["host"]
    line = f"{message.request_id} of {message.sent_at:.0f} s: {message.method} {' '.join(said)}"
    return f"{line} -> {answer!r:.80}" if answer else line
