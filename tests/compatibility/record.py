"""Records what a release stores and answers, for the compatibility tests.

Install the release, with its ``mysql`` and ``postgresql`` extras, in a virtual environment of its
own. Then, from the top of this project::

    python -m tests.compatibility.record VENV/bin tests/compatibility/releases/NAME

It needs the servers that the tests need, ``mariadb-dump`` and ``pg_dump``. It runs the scenes of
``scenes.py`` with the release's own programs, and writes these files:

``ENGINE.sql``
    The database that the release left on that engine, schema included.
``history.json``
    The options, and the calls whose claims are still pending in those databases.
``printed.json``, ``ENGINE.values.json``
    What the release printed about those databases. The engines differ only in times and made-up
    ids, so the first file has placeholders for those, and the others have the values in order.
``calls.json``
    Calls and commands on a small fleet, each with the release's answer.
``surface.json``
    The client's signatures, the errors, the commands' flags and the options.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.compatibility import dumps, scenes
from tests.compatibility.recordings import ANY_TEXT, PLACEHOLDERS
from tests.compatibility.steps import Service, errors_as_sent, title
from tests.support import servers

ENGINES = ("sqlite", "mariadb", "postgresql")
_OF_THE_INSTALLATION = ("database", "version", "revision")


@contextmanager
def new_service(programs, broker, engine):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = f"sqlite:///{directory}/scheduler.sqlite"
        if engine != "sqlite":
            database = stack.enter_context(servers.database(engine))

        def manage(*arguments):
            command = [programs / "scheduler-manage", *arguments]
            done = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True)
            return SimpleNamespace(status=done.returncode, out=done.stdout)

        service = Service(directory, database, broker, manage, programs / "scheduler-service")
        service.configure({})
        answered(service, scenes.command("db sync"))
        yield service


def answered(service, step):
    """The step with its answer. A step that ends otherwise than it was meant to is an error."""
    answer = service.run(step)
    outcome = answer.get("error", {}).get("class") or answer.get("status") or None
    if outcome != step.get("fails"):
        raise SystemExit(f"{title(step)}: expected {step.get('fails') or 'success'}, got {answer}")
    document = answer.get("output") or answer.get("reply")
    if isinstance(document, dict):
        document |= {key: ANY_TEXT for key in _OF_THE_INSTALLATION if key in document}
        document |= {"files": [ANY_TEXT]} if "files" in document else {}
    return step | {"answer": answer}


def play(service, scene):
    with service.running(scene["options"]):
        return scene | {"steps": [answered(service, step) for step in scene["steps"]]}


def record_database(programs, broker, engine, folder):
    """Returns the history and the printed output, which should be the same on every engine."""
    with new_service(programs, broker, engine) as service:
        played = [step for scene in scenes.HISTORY for step in play(service, scene)["steps"]]
        with service.running(scenes.LASTING):
            printed = [answered(service, step) for step in scenes.READINGS]
            decisions = service.run(scenes.command("decision list"))["output"]["decisions"]
            # The call returns what the command prints, and saves starting a process for each.
            for request_id in (decision["request_id"] for decision in decisions):
                reply = service.run(scenes.fleet_call("explain", request_id=request_id))["reply"]
                answer = {"status": 0, "output": reply}
                printed.append({"command": ["explain", request_id], "answer": answer})
        (folder / f"{engine}.sql").write_text(dumps.dump(service.database), encoding="utf-8")
    values = re.findall("|".join(PLACEHOLDERS.values()), as_text(printed))
    (folder / f"{engine}.values.json").write_text(json.dumps(values) + "\n")
    history = {"options": scenes.LASTING, "steps": [s for s in played if s.get("stays_pending")]}
    return as_text(history), with_placeholders(as_text(printed))


def record_calls(programs, broker):
    with new_service(programs, broker, "sqlite") as service:
        return with_placeholders(as_text([play(service, scene) for scene in scenes.CALLS]))


def with_placeholders(text):
    for placeholder, pattern in PLACEHOLDERS.items():
        text = re.sub(pattern, placeholder, text)
    return text


def as_text(document):
    """Compact JSON, with a line for each step."""
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return re.sub(r'(?=\{"(command|method|options)":)', "\n", text).lstrip() + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=Path, help="the folder of the release's executables")
    parser.add_argument("folder", type=Path, help="where to write the recording")
    arguments = parser.parse_args()
    programs, folder = arguments.programs.absolute(), arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.pop("PYTHONPATH", None)  # Or the release's programs might run today's code.

    surface = [programs / "python", "-I", Path(__file__).with_name("surface.py")]
    files = {"surface.json": subprocess.check_output(surface, text=True)}
    with servers.virtual_host() as broker, errors_as_sent(), ThreadPoolExecutor() as pool:
        calls = pool.submit(record_calls, programs, broker)
        stored = set(pool.map(lambda e: record_database(programs, broker, e, folder), ENGINES))
        files["calls.json"] = calls.result()
    if len(stored) > 1:
        raise SystemExit("The release answered differently on different engines.")
    files["history.json"], files["printed.json"] = stored.pop()
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
