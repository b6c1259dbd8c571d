# `roosterd maintain` restarts a startd only once it is empty, so no job is evicted.
- name: Restart each startd that lacks today's drop-in
  ansible.builtin.command:
    argv:
      - roosterd
      - maintain
      - "{{ roosterd_nodes | join(',') }}"
      - --constraint=!({{ roosterd_is_current }})
      - --reason=roosterd-node
      - --max={{ roosterd_restart_at_once }}
      - --reboot={{ roosterd_restart_command }}
      - --json
      - --yes # Over ssh, the command has a terminal on which nobody would answer.
  vars:
    roosterd_nodes: "{{ ansible_play_hosts | map('extract', hostvars) | selectattr('roosterd_has_it') | map(attribute='roosterd_pool_name') | list }}"
  delegate_to: "{{ roosterd_manager_host }}"
  run_once: true
  register: roosterd_maintain
  changed_when: "'\"done\"' in roosterd_maintain.stdout"
  when: roosterd_restart_startd | bool and roosterd_nodes | length > 0

- name: Name the nodes that roosterd could not restart
  ansible.builtin.fail:
    msg: >-
      The package is installed, but no active roosterd knows {{ roosterd_name }}. Restart its startd
      when it has no job, or set roosterd_manager_host and run this again.
  when: roosterd_restart_startd | bool and not roosterd_has_it | bool
