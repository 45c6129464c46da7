"""The kinds of option that oslo.config lacks."""

import math
import re
from typing import Any

from oslo_config import cfg, types

MULTIPLIER_SUFFIX = "_weight_multiplier"


class Finite(types.Float):
    """A float that is neither infinite nor NaN."""

    def __call__(self, value: Any) -> Any:
        number = super().__call__(value)
        if number is None or not math.isfinite(number):
            raise ValueError("it must be a finite number")
        return number


def multiplier(stem: str, default: float, meaning: str, least: float = -1e12) -> cfg.Opt:
    """Return a weigher's option: the stem ``ram`` gives ``ram_weight_multiplier``."""
    kind = Finite(min=least, max=1e12)
    return cfg.Opt(stem + MULTIPLIER_SUFFIX, type=kind, default=default, help=meaning)


class Ratios(types.List):
    """A list of ``name=number`` or ``name:number`` items, such as ``cpu.percent=-1.0``."""

    def __call__(self, value: Any) -> Any:
        ratios = {}
        for item in filter(None, super().__call__(value)):
            name, separator, number = item.rpartition("=" if "=" in item else ":")
            if not (name and separator):
                raise ValueError(f"write name=number, not {item}")
            ratios[name.strip()] = Finite(min=-1e12, max=1e12)(number)
        return [f"{name}={ratio}" for name, ratio in ratios.items()]

    @staticmethod
    def pairs(items: list[str]) -> tuple[tuple[str, float], ...]:
        """Convert an option's checked value to pairs of a name and a number."""
        return tuple(
            (name, float(ratio)) for name, ratio in (item.rsplit("=", 1) for item in items)
        )


class Tokens(types.List):
    """A list of secrets that can be sent in an HTTP header. No error repeats one."""

    def __call__(self, value: Any) -> Any:
        tokens = list(filter(None, super().__call__(value)))
        for number, token in enumerate(tokens, 1):
            if re.search(r"""[^!-~]|["'\[\]]""", token):
                raise ValueError(
                    f"token {number} has a space, a quotation mark, a bracket or a character that "
                    "is not ASCII: write only the tokens, with commas between them"
                )
        return tokens


def flag(name: str, meaning: str, default: bool = False) -> cfg.Opt:
    return cfg.BoolOpt(name, default=default, help=meaning)
