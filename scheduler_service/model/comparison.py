"""How a shadow run's decision compares with what nova-scheduler did with the same call."""

from typing import Literal, NamedTuple, get_args

Verdict = Literal["same", "equivalent", "different", "we_refuse", "nova_refuses", "unknown"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
AGREEMENTS, DIFFERENCES = VERDICTS[:2], VERDICTS[2:]


class Comparison(NamedTuple):
    """The two answers to one call. Each lists a host for each instance, or none for a refusal."""

    request_id: str
    called_at: float
    verdict: Verdict
    ours: tuple[str, ...]
    theirs: tuple[str, ...] | None  # This is None if Nova's outcome could not be seen.
    cause: str | None = None  # The rule or the circumstance to which a difference is put down.
    why: str | None = None
