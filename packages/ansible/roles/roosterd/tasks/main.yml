- name: Install the packages
  ansible.builtin.include_tasks: package.yml
  loop: "{{ ['roosterd'] * (roosterd_manager | bool or roosterd_client | bool) + ['roosterd-node'] * (roosterd_node | bool) }}"

- name: Write the settings
  ansible.builtin.copy:
    content: "{{ roosterd_settings }}"
    dest: /etc/roosterd/roosterd.toml
    mode: "0644"
  when: roosterd_manager | bool and roosterd_settings | length > 0
  notify: Reload roosterd

- name: Set the central manager up
  ansible.builtin.command: >-
    roosterd init {{ roosterd_use | quote }} --yes --no-groups
    {{ '--take-over' if roosterd_take_over | bool else '' }}
  register: roosterd_init
  changed_when: "'Nothing needs to change' not in roosterd_init.stdout"
  when: roosterd_manager | bool
