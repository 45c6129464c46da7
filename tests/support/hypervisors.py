"""Stand-ins for an operator's programs. Each guest is a file that holds the name of its host."""

import json

_MOVE = """#!/bin/sh
cd "$(dirname "$0")" || exit 9
echo "$*" >> moves.log
printf %s "$SCHEDULER_MOVE" > "details/$1"
while [ -e "hold/$1" ]; do sleep 0.02; done
if [ -e "fail/$1" ]; then echo "the network is down"; exit 7; fi
[ "$4" = mirror ] && exit 0
[ "$(cat "guests/$1")" = "$2" ] || { echo "it is not on $2"; exit 8; }
printf %s "$3" > "guests/$1"
"""
_PATCH = """#!/bin/sh
cd "$(dirname "$0")" || exit 9
echo "$*" >> patches.log
while [ -e hold/patch ]; do sleep 0.02; done
if [ -e fail/patch ]; then echo "no route to the mirror"; exit 5; fi
for host; do ! grep -qsx "$host" guests/* || { echo "$host is not empty"; exit 6; }; done
"""


class Hypervisors:
    def __init__(self, folder):
        self.folder, self.move, self.patch = folder, folder / "move", folder / "patch"
        for name in ("guests", "hold", "fail", "details"):
            (folder / name).mkdir(parents=True)
        for program, text in ((self.move, _MOVE), (self.patch, _PATCH)):
            program.write_text(text)
            program.chmod(0o755)

    def start(self, hosts):
        """Start the guests of a fleet file's hosts."""
        for host in hosts:
            for guest in host.get("instances", ()):
                (self.folder / "guests" / guest["uuid"]).write_text(host["host"])

    def guests(self):
        return {path.name: path.read_text() for path in (self.folder / "guests").iterdir()}

    def calls(self, log="moves"):
        path = self.folder / f"{log}.log"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def details(self, uuid):
        return json.loads((self.folder / "details" / uuid).read_text())

    def set(self, trouble, *names):
        """Have the programs ``hold`` or ``fail`` for these guests, or ``patch``, and no others."""
        for path in (self.folder / trouble).iterdir():
            path.unlink()
        for name in names:
            (self.folder / trouble / name).touch()
