- name: Reload roosterd
  ansible.builtin.command: roosterd reload
  listen: Installed roosterd
  when: roosterd_manager | bool

- name: Restart the startd once its jobs have finished
  ansible.builtin.command: condor_restart -peaceful -startd
  listen: Installed roosterd-node
  when: roosterd_restart_startd | bool
