# The exit status is 2 for a node that has never been in the pool, and 1 if no roosterd runs.
- name: Ask roosterd about the node
  ansible.builtin.command:
    argv: [roosterd, status, "{{ roosterd_name }}", --json]
  delegate_to: "{{ roosterd_manager_host }}"
  register: roosterd_status
  changed_when: false
  failed_when: false
  when: roosterd_manager_host | length > 0

- name: Note whether roosterd can wake and maintain it
  ansible.builtin.set_fact:
    roosterd_has_it: "{{ roosterd_status.rc | default(1) == 0 and not (roosterd_status.stdout | from_json).dry_run }}"
    roosterd_pool_name: "{{ roosterd_name }}"

- name: Find out whether it sleeps, and has today's drop-in already
  ansible.builtin.command:
    argv: [roosterd, status, "{{ roosterd_name }}", --names, --state, asleep, --constraint, "{{ roosterd_is_current }}"]
  delegate_to: "{{ roosterd_manager_host }}"
  register: roosterd_current_sleeper
  changed_when: false
  when: roosterd_has_it | bool

- name: Wake it, and install the package
  when: not roosterd_current_sleeper.stdout | default('')
  block:
    # A held node may have someone's hands in it, so it is left out unless it is up.
    - name: Wake it
      ansible.builtin.command:
        argv: [roosterd, wake, "{{ roosterd_name }}", "!@state:held", --for, 30m]
      delegate_to: "{{ roosterd_manager_host }}"
      register: roosterd_woken
      changed_when: false
      when: roosterd_has_it | bool and not (roosterd_status.stdout | from_json).machines | selectattr('kept_on_by') | list

    - name: Wait until it takes a login
      ansible.builtin.wait_for_connection:
        timeout: 120

    - name: Install the package
      ansible.builtin.include_tasks: package.yml
      vars:
        roosterd_package: roosterd-node
  always:
    - name: Let it sleep again
      ansible.builtin.command:
        argv: [roosterd, wake, "{{ roosterd_name }}", --cancel]
      delegate_to: "{{ roosterd_manager_host }}"
      changed_when: false
      when: roosterd_woken is not skipped
