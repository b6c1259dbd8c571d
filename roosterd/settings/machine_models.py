"""The keys that apply to one machine: in [wake], then [[group]], then [[host]]."""

from typing import Annotated, Literal

from roosterd.core.policy import Rules
from roosterd.settings import value_types as v
from roosterd.settings.section import Section, count, fixed, key, span

_RULES = Rules()
_DAY = 86400


class WakeSettings(Section):
    """How machines are woken. A [[group]] beats this, and a [[host]] beats its group."""

    methods: v.Methods = key(
        _RULES.methods,
        "Tried in order: wol, ipmi, redfish, mqtt, command. The default is command if the site "
        "changed ROOSTER_WAKEUP_CMD. With wol alone, a lost packet shows only at the timeout.",
    )
    timeout: v.Duration = span(
        _RULES.timeout,
        "How long a machine has to join the pool. Below its real boot time, a good machine is "
        "blamed and quarantined.",
        1,
        _DAY,
    )
    repeat: v.Duration = span(
        _RULES.repeat,
        "The pause before a wake is first sent again. Too short, and a slow BMC is flooded.",
        0.1,
        _DAY,
    )
    max_failures: v.Count = count(
        _RULES.max_failures, "Failed wakes in a row before quarantine. 1 punishes one mishap.", 1
    )
    backoff: v.Duration = span(
        _RULES.backoff,
        "The rest after a first failed wake. Too short, and jobs wait on a dead machine again.",
    )
    on_failure: v.Failure = key(
        _RULES.on_failure,
        "How quarantine shows in the collector: start_false or absent. absent hides the machine "
        "from plain condor_status, and needs ABSENT_REQUIREMENTS.",
    )
    trial_after: v.Duration = span(
        _RULES.trial_after,
        "When a quarantined machine gets a trial wake; 0 is never. Hold a machine under repair, "
        "or this switches it on.",
    )
    power_cycle: bool = key(
        _RULES.power_cycle,
        "Cut and restore power once if a machine has power but never joins. This interrupts a "
        "disk check or a firmware update.",
    )
    off_on_quarantine: bool = key(
        _RULES.off_on_quarantine,
        "Cut the power of a machine as it is quarantined. What its console showed is lost.",
    )
    wake_missing: bool = key(
        _RULES.wake_missing,
        "Also wake machines that vanished without going to sleep. Someone may be working in one.",
    )
    watts: v.Number = key(
        _RULES.watts,
        "One machine's draw, for energy saved and rooster.max_watts. At 0 it escapes that cap.",
        ge=0,
        le=1_000_000,
    )
    device_timeout: v.Duration = span(
        20.0, "The deadline of one call to a device or script, which is then killed.", 0.1, 3600
    )

    wol_broadcast: v.Ip = fixed(
        "",
        "Where magic packets go; empty takes the subnet from the machine's ad. Routers drop "
        "broadcasts to other subnets unless told otherwise.",
    )
    wol_source: v.Ip = fixed(
        "", "The local address to send from. Sending fails if this host does not have it."
    )
    wol_port: v.Count = fixed(
        0, "The UDP port; 0 takes the ad's, or 9. A firewall may drop others.", ge=0, le=65535
    )
    wol_secureon_file: v.File = fixed(
        None, "A file with the SecureOn password, spelled like a MAC. It travels unencrypted."
    )

    bmc: v.Text = fixed(
        "",
        "A template for the BMC's address: host, host:port or, for Redfish, an https URL. The "
        "password goes there, and a wrong address switches another machine.",
    )
    bmc_user: v.Text = fixed("", "The BMC account. Give it no more than the right to switch power.")
    bmc_password_file: v.File = fixed(
        None, "A file with that account's password. Whoever reads it can switch machines off."
    )
    redfish_system: v.Text = fixed(
        "",
        "A template for the system's Id or path, where one BMC serves several. A wrong one "
        "switches a neighbour.",
    )
    redfish_ca_file: v.File = fixed(
        None, "The CA that signed the BMCs' certificates. All that it signs gets the password."
    )
    redfish_fingerprint: v.Fingerprint = fixed(
        "", "The SHA-256 of the one certificate to accept. Wakes fail once that is renewed."
    )
    redfish_verify: bool = fixed(
        True, "Check the certificate. If false, whoever answers at the address gets the password."
    )

    plug: v.Text = fixed(
        "", "A template for the name of the MQTT plug. A wrong name switches another machine."
    )
    plug_preset: Annotated[Literal["", "tasmota", "zigbee2mqtt"], v.LOWER] = fixed(
        "",
        "tasmota or zigbee2mqtt: fills in the plug keys that you leave out. It fits only devices "
        "that keep their stock topics.",
    )
    plug_command_topic: v.Text = fixed(
        "", "A template for the topic that switches the plug. Every device on it obeys."
    )
    plug_state_topic: v.Text = fixed(
        "", "A template for the topic where the plug reports. If wrong, no order is confirmed."
    )
    plug_query_topic: v.Text = fixed(
        "", "A template for the topic that asks for a report. Without it, a retained one must do."
    )
    plug_query_payload: v.Text = fixed("", "The payload that asks. It must not switch the plug.")
    plug_on: v.Text = fixed("", "The payload that switches on. It is repeated, so never a toggle.")
    plug_off: v.Text = fixed("", "The payload that cuts power, with no shutdown first.")
    plug_state_key: v.Text = fixed(
        "", "The JSON field with the state; empty compares the whole payload, which JSON fails."
    )
    plug_state_on: v.Text = fixed("", "The state that means on. An unknown state is an error.")
    plug_state_off: v.Text = fixed("", "The state that means off. An unknown state is an error.")

    command: v.Argv = fixed(
        (),
        "The program that wakes a machine, run with no shell; each argument is a template. The "
        "default is ROOSTER_WAKEUP_CMD. It is repeated, so it must never reset or toggle.",
    )
    status_command: v.Argv = fixed(
        (), "Prints on or off. A wrong answer misleads escalation and power_cycle."
    )
    shutdown_command: v.Argv = fixed(
        (), "Asks the operating system to stop, for sleep_method command. It must not cut power."
    )
    cut_command: v.Argv = fixed(
        (), "Cuts power at once, for power_cycle and off_on_quarantine. Unsaved data is lost."
    )


class SleeperSettings(WakeSettings):
    """Power-down is opted into by group or host, never for the whole pool."""

    sleep_method: v.Sleeping = key(
        _RULES.sleep_method,
        "How roosterd may shut an idle machine down: ipmi, redfish, command or hibernate. Work "
        "outside HTCondor is not seen, and ends with it.",
    )
    sleep_after: v.Duration = span(
        _RULES.sleep_after,
        "The idle time before it does so unasked; 0 is never. Too short, and jobs wait for boots.",
    )


class GroupSettings(SleeperSettings):
    """Machines that are treated alike. Every key of [wake] is valid here too."""

    name: v.Text = fixed(
        ...,
        "Shown in status and metrics. Renaming a group starts new time series.",
        pattern=v.GROUP_NAME,
    )
    hosts: v.Ranges = fixed(
        (),
        "Names and ranges, as a string or a list; an inventory's group column adds more. A "
        "machine can be in one group only.",
    )
    max_unhibernate: v.Count = count(
        _RULES.max_unhibernate,
        "New wakes in this group in any one rooster.interval. 0 is no limit on the inrush.",
    )
    max_booting: v.Count = count(
        _RULES.max_booting, "Machines of this group booting at once. 0 is no limit on the load."
    )
    spares: v.Count = count(
        _RULES.spares, "Idle machines to keep up for the next job. They draw power all day."
    )


class HostSettings(SleeperSettings):
    """One machine's exceptions. Every key of [wake] is valid here too."""

    name: v.Text = fixed(..., "One machine. A short name that fits two machines serves neither.")
    mac: v.Mac | None = fixed(
        None, "Beats the inventory files and the ad. A wrong one wakes another machine."
    )


class HoldSettings(Section):
    """Machines on which no job may start. `release` does not lift this; edit the file."""

    hosts: v.Ranges = fixed(
        ..., "Names and ranges. A short name holds every machine that it fits.", min_length=1
    )
    reason: v.Text = fixed(..., "Why. Anyone who can read the status sees it.", min_length=1)
    by: v.Text = fixed("", "Who to ask. Without it, nobody knows who may lift the hold.")
    start: v.Instant = fixed(
        0.0, "When it begins; local time if no zone is given. Jobs started earlier run on."
    )
    end: v.Instant = fixed(
        0.0, "When it ends, whether or not the work is done. A date alone is that day's 00:00."
    )
