from roosterd.settings.schema import Section as Section  # SHIM
