# ansible-playbook -i YOUR_INVENTORY site.yml -e roosterd_packages=$PWD/../../dist
# Add `-u root` if you log in as root and the hosts have no sudo.

# The manager wakes the nodes, so the playbook ends here if no manager could be set up.
- name: Install roosterd on the central managers
  hosts: central_managers
  become: true
  gather_facts: false
  roles:
    - { role: roosterd, roosterd_node: false }

- name: Install roosterd on the other hosts
  hosts: access_points:execute_nodes
  become: true
  gather_facts: false # A node may be asleep, so the role gathers them once it is up.
  serial: "{{ roosterd_batch | default(40) }}"
  roles:
    - { role: roosterd, roosterd_manager: false }

# This waits for jobs, so it comes after every node has its package.
- name: Put the nodes' drop-in in force
  hosts: execute_nodes
  become: true
  gather_facts: false
  tasks:
    - name: Restart the startds
      ansible.builtin.include_role:
        name: roosterd
        tasks_from: restart
