"""A simulated daemon with settings in TOML, and a control client that reaches it."""

from roosterd.control import handlers
from roosterd.control.chosen_machines import states_of
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.context import RequestContext
from roosterd.control.requests import encode
from roosterd.control.server import parse
from roosterd.simulation.settings import configured
from tests.simulation.controlled_daemon import ControlledDaemon

SLOW_TICKS = '[rooster]\ntick = "10s"\n{rooster}\n[negotiation]\ninterval = "30s"\n'
BMC = 'methods = ["command"]\ncommand = ["true"]\n'
POWER_DOWN = f'{BMC}shutdown_command = ["true"]\nsleep_method = "command"\n'


class SimulatedSite(ControlledDaemon):
    def __init__(self, pool, toml="", rooster="", state_dir=None):
        toml = SLOW_TICKS.format(rooster=rooster) + toml
        super().__init__(pool, toml, state_dir)
        self.config, self.is_deaf = configured(toml), False
        self.client = _Client(self)
        self.run(60)

    def answer(self, line):
        if self.is_deaf:
            raise NoDaemon("roosterd is not running")
        request, _ = parse(line)
        names = handlers.names_in(
            request, self.config, states_of(self.pool_state, request.hosts or ())
        )
        reply = handlers.answer(RequestContext(self.engine, self.config, names, "admin"), request)
        self.loop.call_soon(self.cycles.request_rooster_pass)
        return reply

    def powered(self):
        return sorted(name for name, node in self.pool.nodes.items() if node.power)

    def run_to(self, at):
        self.run(at - self.clock.now())


class _Client(ControlClient):
    def __init__(self, site):
        self._site = site

    def ask(self, request):
        return self._site.answer(encode(request))
