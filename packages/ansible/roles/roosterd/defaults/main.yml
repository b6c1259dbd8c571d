roosterd_packages: dist # This folder on the control host has what scripts/package built.
roosterd_version: 1.2.0
roosterd_manager: "{{ 'central_managers' in group_names }}"
roosterd_client: "{{ 'access_points' in group_names }}"
roosterd_node: "{{ 'execute_nodes' in group_names }}"
roosterd_use: trial # The others are wake and full.
roosterd_take_over: false
roosterd_settings: "" # With text here, it becomes /etc/roosterd/roosterd.toml.
# The roosterd on this host wakes the nodes and restarts them. Of two managers, name the active one.
roosterd_manager_host: "{{ groups['central_managers'] | default(['']) | first }}"
roosterd_name: "{{ inventory_hostname }}" # This is the node's name in the pool.
# Each startd is restarted once it is empty, which puts the drop-in in force. That needs `full`.
roosterd_restart_startd: "{{ roosterd_use == 'full' }}"
roosterd_restart_at_once: 10
# This command runs on the manager. With -name, it would fail for a host name without a domain.
roosterd_restart_command: condor_restart -startd -constraint Machine==\"{host}\"
roosterd_is_current: RoosterdDropIn =?= 4 # A node with this version's drop-in meets this constraint.
