- name: Install the package
  ansible.builtin.include_tasks: package.yml
  vars:
    roosterd_package: roosterd

- name: Write the settings
  ansible.builtin.copy:
    content: "{{ roosterd_settings }}"
    dest: /etc/roosterd/roosterd.toml
    mode: "0644"
  when: roosterd_manager | bool and roosterd_settings | length > 0
  register: roosterd_written

- name: Set the central manager up
  ansible.builtin.command: >-
    roosterd init {{ roosterd_use | quote }} --yes --no-groups
    {{ '--take-over' if roosterd_take_over | bool else '' }}
  register: roosterd_init
  changed_when: "'Nothing needs to change' not in roosterd_init.stdout"
  # Once it has made its changes, `init` runs `doctor`, whose errors may be about any one node.
  failed_when: roosterd_init.rc != 0 and 'Next:' not in roosterd_init.stdout_lines
  when: roosterd_manager | bool

- name: Show the errors that `roosterd doctor` has found
  ansible.builtin.debug:
    msg: "{{ roosterd_init.stdout_lines | select('match', 'error ') | list }}"
  when: roosterd_init.rc | default(0) != 0

- name: Reload roosterd
  ansible.builtin.command: roosterd reload
  when: roosterd_written is changed
