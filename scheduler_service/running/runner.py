"""Runs a saved plan, round by round and wave by wave, from wherever an earlier run stopped."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import structs

from scheduler_service.backends.migrator import Ending, Migrator
from scheduler_service.exceptions import InvalidRequest, SchedulerError
from scheduler_service.formats.plan_file import SavedPlan, SavedRound, Wave
from scheduler_service.manager import Manager
from scheduler_service.planning import words
from scheduler_service.planning.plan import Move, Plan
from scheduler_service.running import closing, programs, rehearsal, stops
from scheduler_service.running.journal import Journal, Progress
from scheduler_service.running.programs import Programs
from scheduler_service.running.rehearsal import Outdated
from scheduler_service.running.stops import Result, Stop
from scheduler_service.running.traffic import Say, Traffic

R = TypeVar("R")

AT_ONCE = 16  # This many moves run at once, unless the plan was made with ``max_parallel``.
_RETURN_SECONDS = 600  # Hosts that have been worked on must be up again within this time.
_RUN_AGAIN = "Run the plan again to carry on."


class Report(NamedTuple):
    result: Result
    message: str
    rounds_done: int
    moves: list[tuple[int, Move, Ending]]  # Each has the number of its round, from 1.


@dataclass
class Runner:
    plan: SavedPlan
    manager: Manager
    migrator: Migrator
    journal: Journal
    jobs: Programs
    after_round: Sequence[str] | None  # This is the program that works on a round's hosts.
    say: Say
    stopping: threading.Event = field(default_factory=threading.Event)  # Set it to end gently.

    def __post_init__(self) -> None:
        self._traffic = Traffic(self.journal, self.migrator, self.jobs, self.stopping, self.say)
        self._progress = Progress()
        self._endings: dict[tuple[int, int, str], Ending] = {}  # By round, wave and instance.
        self._settled_at = 0.0  # By then, the fleet's records show all that this run has done.

    def run(self, agree: Callable[[Progress], bool]) -> Report:
        """Run the plan, if the operator will ``agree`` to go on from the progress so far.

        Raise ``InvalidRequest`` if the plan is refused before it has begun.
        """
        try:
            with self.journal.turn(self.plan.command):
                self._check()
                if not self._is_finished:
                    if not agree(self._progress):
                        raise Stop("interrupted", "Nothing more was done.")
                    self._rounds()
        except Stop as stop:
            self._progress = self.journal.progress(self.plan.id) or Progress()
            return self._report(stop.result, str(stop))
        return self._report("finished", "The plan is finished.")

    @property
    def _is_finished(self) -> bool:
        return not any(r.hosts or r.waves for r in self.plan.rounds[self._progress.rounds :])

    def _check(self) -> None:
        """Check a new plan from end to end. One that has begun is checked as it goes on."""
        earlier = self.journal.progress(self.plan.id)
        self._progress, hosts = earlier or Progress(), self.migrator.hosts().values()
        if self.journal.attempts:
            self._traffic.await_earlier({move.key for move in self.plan.moves})
            self._changed_the_fleet()
        self._stop_if_asked()
        if earlier or self._is_finished:
            return
        if self.plan.command == "rebalance" and (closed := closing.in_maintenance(hosts)):
            raise Stop(
                "blocked",
                "Balancing would spoil the plan of a maintenance that is not finished. Finish it, "
                f"or give it up by enabling {words.hosts(closed)}.",
            )

        def rehearse() -> None:
            sandbox = self.manager.sandbox()
            rehearsal.require_same_fleet(sandbox.state, self.plan)
            rehearsal.rehearse(sandbox, self.plan, self.plan.rounds)

        try:
            self._patiently(rehearse)
        except Outdated as error:
            message = f"the plan is out of date, so nothing was moved. {error}"
            raise InvalidRequest(message) from None

    def _rounds(self) -> None:
        self._note()
        try:
            for each in self.plan.rounds[self._progress.rounds :]:
                self._round(each)
        except Outdated as error:
            advice = "If that is about to change, run the plan again. If not, make a new plan."
            raise Stop("outdated", f"The plan no longer holds. {error} {advice}") from None
        except (SchedulerError, OSError) as error:
            raise Stop("failed", f"The run cannot go on: {error}. {_RUN_AGAIN}") from None

    def _round(self, this: SavedRound) -> None:
        number, stage = self._progress.rounds, self._progress.stage
        if self.plan.is_maintenance:
            self.say(f"Round {number + 1} of {len(self.plan.rounds)}: {words.hosts(this.hosts)}.")
        if stage == "handed_over" and self.after_round and not self._progress.job:
            stage = "emptying"  # The last run paused, and this one has a program to do the work.
        if stage == "emptying":
            self._empty(this)
        if self.plan.is_maintenance:
            if stage == "emptying":
                self._hand_over(this.hosts)
            self._take_back(this.hosts)
        self._progress = Progress(number + 1)
        self._note()

    def _empty(self, this: SavedRound) -> None:
        left = this.waves[self._progress.waves :]
        if this.hosts and left:  # Do not start on hosts that cannot be emptied.
            self._rehearse(SavedRound(this.hosts, left))
        self._close(this.hosts)
        for wave in left:
            self._stop_if_asked()
            self._wave(wave, len(this.waves))
            self._note(waves=self._progress.waves + 1)
        if this.hosts:
            self._close(this.hosts)  # Somebody may have enabled one meanwhile.
            self._rehearse(SavedRound(this.hosts, []))

    def _close(self, hosts: Sequence[str]) -> None:
        if hosts and (closed := closing.close(self.migrator, self.plan, hosts)):
            self.say(f"Disabled {words.hosts(closed)}.")

    def _rehearse(self, rest: SavedRound) -> None:
        self._patiently(lambda: rehearsal.rehearse(self.manager.sandbox(), self.plan, [rest]))

    def _wave(self, wave: Wave, waves: int) -> None:
        place = (self._progress.rounds, self._progress.waves)
        due = self._patiently(partial(self._checked, wave))
        passed, remade = due.extras["passed"], {move.key: move for move in due.moves}
        for move in (move for move in wave if move.key not in remade):
            self._endings[*place, move.key] = Ending(passed.get(move.key, "deleted"))
        self.say(f"Wave {place[1] + 1} of {waves}: {words.counted(len(remade), 'move')} to make.")
        # A server may have been stopped or started, so the way to move it is the present one.
        moves = [
            structs.replace(remade[move.key], wave=move.wave, why=move.why)
            for move in wave
            if move.key in remade
        ]
        at_once = self.plan.max_parallel or AT_ONCE
        held = {move.key for move in (self.plan.moves if self.plan.is_claimed else moves)}

        def tell(key: str, ending: Ending) -> None:
            self._endings[*place, key] = ending

        self._traffic.carry_out(moves, at_once, held, tell)
        self._changed_the_fleet()
        outcomes = [self._ending(*place, move).outcome for move in moves]
        if failed := outcomes.count("failed"):
            advice = "Put the cause right, and run the plan again to carry on."
            raise Stop("failed", f"{words.counted(failed, 'move')} failed. {advice}")
        if "not_started" in outcomes:
            self._stop_if_asked()

    def _checked(self, wave: Wave) -> Plan:
        planner = partial(rehearsal.wave_now, plan=self.plan, wave=wave)
        if self.migrator.holds_claims:
            return self.manager.claim_plan(planner)
        return planner(self.manager.sandbox())

    def _hand_over(self, hosts: Sequence[str]) -> None:
        """Give a round's empty hosts to the program, or else stop for the operator."""
        self._stop_if_asked()
        if self._progress.awaited is None:
            found = closing.statuses(self.migrator, hosts)
            self._note(awaited=tuple(host.name for host in found if host.is_up))
        self._note(stage="handed_over", job=self.jobs.new_job() if self.after_round else None)
        if not (self.after_round and (job := self._progress.job)):
            raise Stop(
                "paused",
                f"Round {self._progress.rounds + 1} of {len(self.plan.rounds)} has emptied "
                f"{words.joined(hosts)}. Do the work there, and then run the plan again.",
            )
        variables = {"SCHEDULER_ROUND": str(self._progress.rounds + 1)}
        self.jobs.start(job, [*self.after_round, *hosts], variables)

    def _take_back(self, hosts: Sequence[str]) -> None:
        """Wait until the work on a round's hosts is done and they are up, and then enable them."""
        if job := self._progress.job:
            self._await_program(job)
        self._note(stage="worked_on", job=None)
        for look, seconds in enumerate(stops.looks(4 * self.migrator.poll_seconds)):
            found = closing.statuses(self.migrator, self._progress.awaited or ())
            if all(host.is_up for host in found):
                break
            down = words.hosts([host.name for host in found if not host.is_up])
            if seconds > _RETURN_SECONDS:
                raise Stop("paused", f"Bring {down} back up, and then run the plan again.")
            if not look:
                self.say(f"Waiting for {down} to come back up.")
            self._stay_alive()
        if opened := closing.reopen(self.migrator, hosts):
            self.say(f"Enabled {words.hosts(opened)}.")
            self._changed_the_fleet()

    def _await_program(self, job: str) -> None:
        self.say(f"Waiting for the round's program, whose output is in {programs.log_of(job)}.")
        for _ in stops.looks(self.migrator.poll_seconds):
            if (fate := self.jobs.fate(job)) != "running":
                break
            self._stay_alive()
        if fate == "elsewhere":
            raise Stop(
                "blocked",
                f"The files of the round's program, {job}.*, are out of this run's reach. Run the "
                "plan again on that machine and as that user, or make a new plan.",
            )
        if fate != 0:
            self._note(stage="emptying", job=None)
            why = programs.failure(job, fate)
            raise Stop("failed", f"The round's work is not done. {why} {_RUN_AGAIN}")

    def _stay_alive(self) -> None:
        self._stop_if_asked()
        self.journal.renew()

    def _stop_if_asked(self) -> None:
        if self.stopping.is_set():
            raise Stop("interrupted", f"The run was interrupted. {_RUN_AGAIN}")

    def _changed_the_fleet(self) -> None:
        self._settled_at = time.monotonic() + self.migrator.settling_seconds

    def _patiently(self, check: Callable[[], R]) -> R:
        """Make a check, and repeat it if it may have failed only because the records lag."""
        while time.monotonic() < self._settled_at:
            try:
                return check()
            except Outdated:
                time.sleep(self.migrator.poll_seconds)
        return check()

    def _note(self, **changes: Any) -> None:
        self._progress = structs.replace(self._progress, **changes)
        self.journal.note(self.plan.id, self._progress)

    def _ending(self, round_: int, wave: int, move: Move) -> Ending:
        is_past = (round_, wave) < (self._progress.rounds, self._progress.waves)
        otherwise = Ending("moved_earlier" if is_past else "not_started")
        return self._endings.get((round_, wave, move.key), otherwise)

    def _report(self, result: Result, message: str) -> Report:
        moves = [
            (round_ + 1, move, self._ending(round_, number, move))
            for round_, each in enumerate(self.plan.rounds)
            for number, wave in enumerate(each.waves)
            for move in wave
        ]
        return Report(result, message, self._progress.rounds, moves)
