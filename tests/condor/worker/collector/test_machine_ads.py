"""A machine's ads in the collector become one status."""

import classad2

from roosterd.condor.worker.collector.machine_ads import SlotAdReader
from roosterd.core.model.machine import Nic


def ad(name="slot1", host="10.0.3.7", heard=1000, **attributes):
    usual = {
        "Name": f"{name}@n1.site",
        "Machine": "N1.site",
        "MyAddress": f"<{host}:9618?alias=n1.site>",
        "LastHeardFrom": heard,
        "SlotID": 1,
        "State": "Unclaimed",
    }
    return classad2.ClassAd(usual | attributes)


def child(number, heard):
    return ad(f"slot1_{number}", heard=heard, DynamicSlot=True, State="Claimed")


def status(*ads, stale_before=0):
    return SlotAdReader().read(list(ads), stale_before)["n1.site"].status


def test_a_dynamic_slot_that_its_parent_no_longer_has_is_no_running_job():
    assert status(ad(NumDynamicSlots=0), child(1, heard=990)).jobs_running == 0
    assert status(ad(NumDynamicSlots=1), child(1, 990), child(2, 995)).jobs_running == 1


def test_a_job_counts_whichever_of_parent_and_child_reports_first():
    assert status(ad(NumDynamicSlots=0), child(1, heard=1001)).jobs_running == 1
    assert status(ad(NumDynamicSlots=2)).jobs_running == 2


def test_the_packet_goes_to_the_directed_broadcast_of_the_ads_subnet():
    found = status(ad(HardwareAddress="2:0:0:AA:bb:c", SubnetMask="255.255.252.0", WakePort=7))
    assert found.nic == Nic("02:00:00:aa:bb:0c", "10.0.3.255", 7, "10.0.3.7")
    assert status(ad(HardwareAddress="00:00:00:00:00:00", SubnetMask="?")).nic == Nic(
        address="10.0.3.7"
    )


def test_an_offline_ad_from_an_earlier_address_wants_a_mark():
    found = status(ad(host="10.0.3.9", heard=500, Offline=True), ad())
    assert (found.live, found.marks_agree) == (True, False)


def test_a_stale_live_ad_is_neither_up_nor_asleep_but_an_old_offline_ad_is_asleep():
    assert status(ad(), stale_before=2000)[:2] == (False, False)
    assert status(ad(Offline=True), stale_before=2000)[:2] == (False, True)
