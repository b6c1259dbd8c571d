# SHIM
from roosterd.power.host import Host as Host
