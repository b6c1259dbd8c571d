roosterd_packages: dist # This folder on the control host has what scripts/package built.
roosterd_version: 1.1.0
roosterd_manager: "{{ 'central_managers' in group_names }}"
roosterd_client: "{{ 'access_points' in group_names }}"
roosterd_node: "{{ 'execute_nodes' in group_names }}"
roosterd_use: trial # The others are wake and full.
roosterd_take_over: false
roosterd_settings: "" # With text here, it becomes /etc/roosterd/roosterd.toml.
roosterd_restart_startd: false # A peaceful restart lets jobs finish, but evicts nice_user jobs.
