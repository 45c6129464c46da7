"""Packs unlike instances by weighted local search.

A host may have *faults* on the way: it may be overfull, or hold a *stray*, which is an instance
that is not allowed there. Each step repairs a faulty host with the best move or swap of one of its
instances. If none helps, the weights of that host's faults double, until one does.
"""

import numpy as np
from numpy.random import Generator

from scheduler_service.drivers.solver.pool import Pool
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.values import Bools, Ints

_MOST_PARTNERS = 1000  # Beyond this, each step looks at a random sample of the possible swaps.
_MOST_MOVERS = 24


class Packer:
    """Finds a packing, and then packings that use ever fewer costly hosts.

    It knows only the rules that are local to a host. For an instance that is under any other rule,
    ``anchors`` gives a valid host, and the instance stays on hosts of the same kind. For every
    other instance, ``anchors`` has -1.
    """

    def __init__(self, pool: Pool, rng: Generator, anchors: Ints, deadline: Deadline) -> None:
        self._pool, self._rng = pool, rng
        self._demand = np.repeat(np.arange(len(pool.counts)), pool.counts)
        self._size = pool.sizes[:, self._demand]
        self._unit = 1 / self._size.max(axis=1, keepdims=True)
        self._barred = pool.room == 0
        self._kind = np.where(anchors >= 0, pool.kinds[anchors], -1)
        self._begin(self._fill_in_order(anchors, deadline))
        costly = np.concatenate([pool.free, self._barred])[:, pool.costly]
        self._hosts_differ = bool((costly != costly[:, :1]).any() or (anchors >= 0).any())
        self._is_choosy = bool(self._barred.any() or (self._kind >= 0).any())
        self.best: Ints | None = None  # A host for each instance.

    def _fill_in_order(self, anchors: Ints, deadline: Deadline) -> Ints:
        """Fill one host after another, each time with what best matches the room left."""
        pool, left = self._pool, self._pool.counts * ~self._pool.bound_by_domains
        unclaimed = pool.free.copy()
        np.subtract.at(unclaimed.T, anchors[anchors >= 0], self._size[:, anchors >= 0].T)
        scaled = pool.sizes * self._unit**2
        placed: list[list[int]] = [[] for _ in left]
        for host in range(len(pool.rows)):
            deadline.check()
            free, fits = unclaimed[:, host], ~self._barred[:, host] & (left > 0)
            while (fits := fits & (pool.sizes <= free[:, None]).all(axis=0)).any():
                demand = np.where(fits, free @ scaled, -1).argmax()
                placed[demand].append(host)
                free -= pool.sizes[:, demand]
                left[demand] -= 1
                fits[demand] = left[demand] > 0
            if not left.any():
                break
        for demand in np.flatnonzero(left):  # They overfill some hosts, for the search to fix.
            placed[demand] += self._rng.choice(
                np.flatnonzero(pool.room[demand]), left[demand]
            ).tolist()
        hosts = anchors.copy()
        hosts[anchors < 0] = [host for each in placed for host in each]
        return hosts

    def _begin(self, hosts: Ints) -> None:
        self._host = hosts.copy()
        size = len(self._pool.rows)
        self._over = (
            np.array([np.bincount(hosts, each, size) for each in self._size]) - self._pool.free
        )
        self._open = ~self._pool.costly | (np.bincount(hosts, minlength=size) > 0)
        self._reset_weights()

    def _reset_weights(self) -> None:
        self._weight = np.repeat(self._unit, len(self._pool.rows), axis=1)
        self._stray_weight = np.ones(len(self._host))

    def run(self, least_cost: float, deadline: Deadline, steps: float = np.inf) -> None:
        """Search until a packing costs ``least_cost``, or the time or the steps run out."""
        everyone = np.arange(len(self._host))
        while True:
            faulty = self._over.max(axis=0) > 0
            if self._is_choosy:
                faulty[self._host[self._strays(everyone, self._host)]] = True
            if not faulty.any():
                self.best = self._host.copy()
                self._open &= ~self._pool.costly | (
                    np.bincount(self._host, minlength=len(faulty)) > 0
                )
                if np.count_nonzero(self._open & self._pool.costly) <= least_cost:
                    return
            if steps <= 0 or deadline.passed:
                return
            steps -= 1
            if faulty.any():
                choices = np.flatnonzero(faulty)
                self._repair(choices[self._rng.integers(len(choices))])
            elif not self._close_a_host():
                return

    def _strays(self, instances: Ints, hosts: Ints) -> Bools:
        """Flag each instance that is not allowed on the matching host."""
        kind = self._kind[instances]
        return self._barred[self._demand[instances], hosts] | (
            (kind >= 0) & (kind != self._pool.kinds[hosts])
        )

    def _move(self, instance: int, host: int) -> None:
        self._over[:, self._host[instance]] -= self._size[:, instance]
        self._over[:, host] += self._size[:, instance]
        self._host[instance] = host

    def _close_a_host(self) -> bool:
        """Empty the least loaded costly host into the others, wherever that hurts least."""
        if np.count_nonzero(self._open) < 2:
            return False
        load = ((self._over + self._pool.free) * self._unit).sum(axis=0)
        closing = np.where(self._open & self._pool.costly, load, np.inf).argmin()
        self._open[closing] = False
        self._reset_weights()
        others = np.flatnonzero(self._open)
        for instance in np.flatnonzero(self._host == closing).tolist():
            over = self._over[:, others]
            harm = np.maximum(over + self._size[:, instance, None], 0) - np.maximum(over, 0)
            harm = (harm * self._unit).sum(axis=0) + self._strays(np.array([instance]), others)
            self._move(instance, int(others[harm.argmin()]))
        return True

    def _repair(self, host: int) -> None:
        residents = np.flatnonzero(self._host == host)
        if self._exchange(host, residents) or self._swap(host, residents):
            return
        self._weight[self._over[:, host] > 0, host] *= 2
        if self._is_choosy:
            self._stray_weight[residents[self._strays(residents, np.array([host]))]] *= 2
        if max(self._weight[:, host].max(), self._stray_weight[residents].max()) > 1e100:
            self._reset_weights()

    def _exchange(self, host: int, residents: Ints) -> bool:
        """Move everything to a closed host, if one suits it better."""
        if not (self._hosts_differ and self._pool.costly[host]):
            return False
        hosts = np.append(host, np.flatnonzero(~self._open))
        load = self._over[:, host] + self._pool.free[:, host]
        harm = self._weight[:, host] @ np.maximum(load[:, None] - self._pool.free[:, hosts], 0)
        if self._is_choosy:
            harm += self._stray_weight[residents] @ self._strays(residents[:, None], hosts)
        other = hosts[harm.argmin()]
        if not harm.min() < harm[0] * (1 - 1e-9):
            return False
        for instance in residents:
            self._move(instance, other)
        self._open[host], self._open[other] = False, True
        self._weight[:, other] = self._weight[:, host]
        return True

    def _swap(self, host: int, residents: Ints) -> bool:
        """Make the best swap, if it helps. A move is a swap with nothing."""
        movers = self._sample(residents, _MOST_MOVERS)
        partners = self._sample(np.flatnonzero(self._host != host), _MOST_PARTNERS)
        targets = np.flatnonzero(self._open)
        targets = self._sample(targets[targets != host], _MOST_PARTNERS)
        if not len(targets):
            return False
        hosts = np.concatenate([self._host[partners], targets])
        incoming = np.zeros((len(self._size), len(hosts)))
        incoming[:, : len(partners)] = self._size.take(partners, axis=1)
        outgoing = self._size[:, movers, None]

        # By dimension, mover and partner: how far over each of the two hosts would be.
        over, weight = self._over.take(hosts, axis=1), self._weight.take(hosts, axis=1)
        here = (self._over[:, host, None, None] - outgoing) + incoming[:, None]
        there = (over - incoming)[:, None] + outgoing
        np.maximum(here, 0, out=here)
        np.maximum(there, 0, out=there)
        harm = (self._weight[:, host] @ here.reshape(len(here), -1)).reshape(
            len(movers), -1
        ) + np.einsum("dp,dmp->mp", weight, there)
        present = self._weight[:, host] @ np.maximum(self._over[:, host], 0)
        harm -= np.einsum("dp,dp->p", weight, np.maximum(over, 0)) + present
        if self._is_choosy:
            home = np.array([host])
            change = (
                self._strays(movers[:, None], hosts) * 1.0 - self._strays(movers, home)[:, None]
            )
            harm += self._stray_weight[movers, None] * change
            change = self._strays(partners, home) * 1.0 - self._strays(
                partners, hosts[: len(partners)]
            )
            harm[:, : len(partners)] += self._stray_weight[partners] * change

        mover, partner = divmod(int(harm.argmin()), len(hosts))
        if harm[mover, partner] >= -1e-9 * (1 + present):
            return False
        self._move(movers[mover], hosts[partner])
        if partner < len(partners):
            self._move(partners[partner], host)
        return True

    def _sample(self, values: Ints, most: int) -> Ints:
        return values if len(values) <= most else self._rng.choice(values, most, replace=False)
