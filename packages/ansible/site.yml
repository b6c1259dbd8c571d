# ansible-playbook -i YOUR_INVENTORY site.yml -e roosterd_packages=$PWD/../../dist
- name: Install roosterd
  hosts: central_managers:access_points:execute_nodes
  become: true
  gather_facts: false # A node may be asleep, so the role gathers them once it is up.
  serial: "{{ roosterd_batch | default(40) }}"
  roles: [roosterd]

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
