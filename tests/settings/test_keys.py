"""A slip in the declaration of a setting fails here, if it does not already stop the program."""

import pytest

from roosterd.core.policy import MachineRules
from roosterd.core.setting_declaration import REQUIRED, Seconds, Setting, all_declared, declared
from roosterd.power.host import Host, is_secret
from roosterd.power.registry import BACKENDS
from roosterd.settings.keys import KEYS, TABLES, by_table, shown
from roosterd.settings.validation_model import SCHEMA

NUMBERS = [key for key, setting in KEYS.items() if setting.annotation in (int, float, Seconds)]


@pytest.mark.parametrize("keys", [["wake.a", "wake.a"], ["wkae.a"]])
def test_a_key_declared_twice_or_in_no_table_stops_the_program(keys):
    with pytest.raises(TypeError, match=keys[0]):
        by_table([Setting(key, 0) for key in keys], ["wake"])


def test_no_two_keys_of_a_machine_have_one_name():
    records = MachineRules, Host, *(backend.settings for backend in BACKENDS.values())
    names = [setting.name for setting in set(all_declared(*records))]
    names += ["name", "hosts", "mac"]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("key", KEYS)
def test_a_default_is_a_valid_value_of_its_type(key):
    setting = KEYS[key]
    given = {setting.name: shown(setting.default, setting)}
    valid = SCHEMA.model_validate({setting.table: given} if setting.table else given).model_dump()
    value = (valid[setting.table] if setting.table else valid)[setting.name]
    assert (value, type(value)) == (setting.default, type(setting.default))


def test_secrets_are_files_and_cannot_be_set_live():
    for setting in (each for table in TABLES.values() for each in table.values()):
        if is_secret(setting):
            assert setting.name.endswith("_file") and not setting.live
        assert setting.default is not REQUIRED or setting.key not in KEYS


def values_in_force(config):
    settings, host = config.settings, config.hosts(["n1"])["n1"]
    policy = config.policy(["n1"])
    records = [policy, policy.planning, policy.rules["n1"], host, *host.method_settings]
    records += [settings, settings.metrics, settings.log, settings.mqtt, settings.events]
    records += [settings.report]
    return {
        setting.key: getattr(record, attribute)
        for record in records
        for attribute, setting in declared(type(record)).items()
    }


@pytest.mark.parametrize("key", NUMBERS)
def test_a_value_reaches_its_own_field_and_no_other(site, key):
    before = values_in_force(site.load())
    assert before.keys() >= KEYS.keys()
    other = KEYS[key].default + 1 if KEYS[key].le != 1 else 0.5
    assert values_in_force(site.load(f"{key} = {other}")) == before | {key: other}
