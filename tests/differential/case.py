"""A case is a set of machines, the pool's configuration and a queue."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Machine:
    name: str
    cpus: int = 1
    memory: int = 1024
    static: bool = False
    config: tuple[str, ...] = ()
    # Whether some different jobs fit this machine together depends on which of them comes first.
    order_matters: bool = False

    def __str__(self):
        slots = "static" if self.static else "partitionable"
        size = f"{self.name}: {self.cpus} cores, {self.memory} MB, {slots}"
        return "; ".join([size, *self.config])


@dataclass(frozen=True)
class Cluster:
    user: str = "alice"
    count: int = 1
    submit: tuple[str, ...] = ()
    jobs_differ: bool = False
    # The schedd makes only so many of the jobs while none runs.
    materialized: int | None = None
    # Clusters that name the same limit or quota here compete for it.
    limits: frozenset[str] = frozenset()
    # The jobs' requests or requirements depend on what other jobs have left of a slot.
    order_matters: bool = False
    # The amount of a quota that one job uses depends on the slot that it gets.
    weight_varies: bool = False

    def __str__(self):
        return "; ".join([f"{self.count} of {self.user}", *self.submit])


class JobClass(NamedTuple):
    """Identical jobs: a whole cluster, or one job of a cluster whose jobs differ."""

    cluster: int
    proc: int | None = None

    def __str__(self):
        return f"cluster {self.cluster}" + ("" if self.proc is None else f", job {self.proc}")


@dataclass(frozen=True)
class Case:
    machines: tuple[Machine, ...]
    clusters: tuple[Cluster, ...]
    shared_config: tuple[str, ...] = ()  # The nodes and the manager all have these lines.
    manager_config: tuple[str, ...] = ()

    def class_of(self, cluster, proc):
        return JobClass(cluster, proc if self.clusters[cluster].jobs_differ else None)

    def jobs(self):
        """Yields the class of each job."""
        for index, cluster in enumerate(self.clusters):
            for proc in range(cluster.count):
                yield self.class_of(index, proc)

    def __str__(self):
        return "\n".join(
            [
                *(f"everywhere: {line}" for line in self.shared_config),
                *(f"manager: {line}" for line in self.manager_config),
                *map(str, self.machines),
                *(f"cluster {index}: {each}" for index, each in enumerate(self.clusters)),
            ]
        )
