"""A real HTCondor pool in namespaces of its own, driven from the test process."""

from tests.realpool.daemon import Roosterd
from tests.realpool.debian_root import ROOT, why_unavailable
from tests.realpool.node import Node
from tests.realpool.pool import Pool
from tests.realpool.sandbox import Program

__all__ = ["ROOT", "Node", "Pool", "Program", "Roosterd", "why_unavailable"]
