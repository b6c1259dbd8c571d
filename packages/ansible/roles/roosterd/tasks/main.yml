- name: Install roosterd on a manager or an access point
  ansible.builtin.include_tasks: server.yml
  when: roosterd_manager | bool or roosterd_client | bool

- name: Install roosterd-node on an execute node
  ansible.builtin.include_tasks: node.yml
  when: roosterd_node | bool
