"""Asks whether ``plan run`` would accept a plan."""

from scheduler_service.formats import plan_file
from scheduler_service.running import rehearsal


def require_runnable(manager, plan):
    saved = plan_file.decode(plan)
    rehearsal.rehearse(manager.sandbox(), saved, saved.rounds)
