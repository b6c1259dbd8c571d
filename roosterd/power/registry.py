"""The list of all power methods."""

from roosterd.core.enums import Method
from roosterd.core.policy import Capabilities

CAPABILITIES = {
    Method.WOL: Capabilities(needs_mac=True),
    Method.IPMI: Capabilities(confirms_shutdown=True),
    Method.REDFISH: Capabilities(confirms_shutdown=True),
    Method.MQTT: Capabilities(),
    Method.COMMAND: Capabilities(reads_ad=True, once_per_interval=True),
}
