"""Whatever order messages arrive in, the claims cover what really runs, and in the end equal it."""

import random
from collections import Counter

from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.support.properties import examples
from tests.support.world import World

ODDS = {
    "a_caller_works": 20,
    "a_message_arrives": 14,
    "a_host_reports": 3,
    "time_passes": 4,
    "an_instance_strays": 1,
}
DANGERS = [
    "alternate",
    "move",
    "move longer than claim_ttl",
    "move without the scheduler",
    "outdated confirm",
    "outdated delete_instance_info",
    "outdated report_build",
    "outdated report_host",
    "outdated revert",
    "outdated select_destinations",
    "outdated sync_instance_info",
    "outdated update_instance_info",
    "refusal",
    "resize in place",
    "return without the scheduler",
]


class LateMessages(RuleBasedStateMachine):
    def __init__(self, seen):
        super().__init__()
        self.world, self.seen, self.is_sound = World(), seen, True

    # There is one rule, and it draws only a seed. Hypothesis has no odds for rules, and turns some
    # off in most examples, so that few examples would get as far as a second move.
    @rule(seed=st.binary(min_size=4, max_size=4))
    def something_happens(self, seed):
        rng = random.Random(seed)
        [event] = rng.choices(list(ODDS), list(ODDS.values()))
        self.is_sound = False
        getattr(self.world, event)(rng)
        self.world.check()
        self.is_sound = True
        self.seen["step"] += 1

    def teardown(self):
        try:
            if self.is_sound:
                self.world.settle(random.Random(0))
                self.world.check_settled()
        finally:
            note("\n".join(self.world.story))
            self.seen.update(self.world.seen)


def test_what_really_runs_keeps_its_room_however_late_the_messages_are():
    seen = Counter()
    # Shrinking takes minutes, so it is off. A failure prints the world's story instead.
    steps = settings(examples(70), stateful_step_count=100, phases=[Phase.generate])
    run_state_machine_as_test(lambda: LateMessages(seen), settings=steps)
    print(dict(sorted(seen.items())))
    assert [danger for danger in DANGERS if not seen[danger]] == []
