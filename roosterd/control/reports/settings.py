"""Reports the settings in force."""

from collections.abc import Mapping

from roosterd.control.replies.settings import ConfigReply, SettingReport
from roosterd.settings.config import Config
from roosterd.store.database import Override


def settings_report(config: Config, overrides: Mapping[str, Override]) -> ConfigReply:
    settings = [SettingReport(row.key, row.value, row.source) for row in config.rows()]
    for setting in settings:
        if override := overrides.get(setting.key):
            setting.set_by = override.who
            setting.set_at = override.at
    return ConfigReply(file=str(config.file) if config.file else None, settings=settings)
