"""Reads a machine's PCI devices, and finds the ones that a guest is using."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

# By the first digits of the PCI class.
_TYPES = {"0x0108": "NVME", "0x02": "NIC", "0x03": "GPU", "0x12": "ACCELERATOR"}
_VGA_CLASS = "0x0300"
_GPU_VENDORS = ("0x10de", "0x1002")  # Another maker's VGA device is the server's own console.
_ADDRESS = "{:04x}:{:02x}:{:02x}.{:x}"
_ADDRESS_PARTS = ("domain", "bus", "slot", "function")


class Share(NamedTuple):
    """What a guest has of one card."""

    card: dict[str, Any]  # As a fleet file has it.
    slots: int


class Cards:
    """A card's virtual functions and mediated devices are not devices, but that card's slots."""

    def __init__(self, node_devices: Iterable[Element]) -> None:
        self._cards: dict[str, dict[str, Any]] = {}
        self._offered: set[str] = set()
        self._card_of: dict[str, str] = {}  # By a function's address or a mediated device's uuid.
        addresses, mediated = dict[str, str](), dict[str, str]()
        for device in node_devices:
            if (pci := device.find("capability[@type='pci']")) is None:
                uuid = device.findtext("name", "")[len("mdev_") :][:36].replace("_", "-")
                mediated[uuid] = device.findtext("parent", "")
                continue
            address = _ADDRESS.format(*(int(pci.findtext(part, "0")) for part in _ADDRESS_PARTS))
            addresses[device.findtext("name", "")] = address
            if (parent := pci.find("capability[@type='phys_function']/address")) is not None:
                self._card_of[address] = _address(parent)
                continue
            self._cards[address] = _card(address, pci)
            if _is_for_guests(pci) or device.findtext("driver/name") == "vfio-pci":
                self._offered.add(address)
        slots = Counter(self._card_of.values())
        for uuid, name in mediated.items():
            on = addresses.get(name, "")
            self._card_of[uuid] = self._card_of.get(on, on)
            slots[on] += 1  # One that is on a virtual function takes that function's slot.
        for address in slots.keys() & self._cards.keys():
            self._cards[address]["slots"] = slots[address]
            self._offered.add(address)

    def used_by(self, domain: Element) -> list[Share]:
        """Return what a guest has been given. From now on, those cards are among the entries."""
        taken = Counter[str]()
        for source in _sources(domain):
            key = source.get("uuid") or _address(source)
            if card := self._cards.get(address := self._card_of.get(key, key)):
                taken[address] += card["slots"] if key == address else 1
        self._offered |= taken.keys()
        return [Share(self._cards[address], slots) for address, slots in sorted(taken.items())]

    def entries(self, cells: Container[int]) -> list[dict[str, Any]]:
        """Return the cards that guests have or could be given, as a fleet file's devices."""
        cards = (self._cards[address] for address in sorted(self._offered))
        return [card if card["numa"] in cells else card | {"numa": None} for card in cards]


def _address(element: Element) -> str:
    return _ADDRESS.format(*(int(element.get(part, "0"), 16) for part in _ADDRESS_PARTS))


def _sources(domain: Element) -> Iterator[Element]:
    yield from domain.iterfind("devices/hostdev[@type='pci']/source/address")
    yield from domain.iterfind("devices/hostdev[@type='mdev']/source/address")
    yield from domain.iterfind("devices/interface[@type='hostdev']/source/address[@type='pci']")


def _attribute(pci: Element, tag: str, name: str) -> str:
    return next((element.get(name, "") for element in pci.iterfind(tag)), "")


def _type(pci: Element) -> str:
    code = pci.findtext("class", "")
    return _TYPES.get(code[:6]) or _TYPES.get(code[:4], "PCI")


def _is_for_guests(pci: Element) -> bool:
    if pci.findtext("class", "").startswith(_VGA_CLASS):
        return _attribute(pci, "vendor", "id") in _GPU_VENDORS
    return _type(pci) in ("GPU", "ACCELERATOR")


def _card(address: str, pci: Element) -> dict[str, Any]:
    product = pci.findtext("product", "")
    sold_as = re.search(r"\[(.+)\]", product)  # As in "GA100 [A100 SXM4 40GB]".
    return {
        "address": address,
        "type": _type(pci),
        "model": (sold_as[1] if sold_as else product)[:255].strip() or None,
        "numa": int(_attribute(pci, "numa", "node") or -1),
        "slots": 1,
        "vendor_id": _attribute(pci, "vendor", "id"),
        "product_id": _attribute(pci, "product", "id"),
    }
