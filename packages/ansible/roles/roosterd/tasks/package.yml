- name: Find out which package manager it has
  ansible.builtin.setup:
    gather_subset: [pkg_mgr]

- name: Find the file of {{ roosterd_package }}
  ansible.builtin.set_fact:
    roosterd_file: "{{ query('fileglob', roosterd_packages ~ '/' ~ pattern % roosterd_version) | first }}"
  vars:
    pattern: "{{ roosterd_package }}{{ '_%s_*.deb' if ansible_facts.pkg_mgr == 'apt' else '-%s-*.rpm' }}"

- name: Copy {{ roosterd_package }}
  ansible.builtin.copy:
    src: "{{ roosterd_file }}"
    dest: /var/cache/{{ roosterd_file | basename }}
    mode: "0644"

- name: Install {{ roosterd_package }} with apt
  ansible.builtin.command: >-
    apt-get install -y -o Dpkg::Options::=--force-confold /var/cache/{{ roosterd_file | basename }}
  register: roosterd_apt
  changed_when: "'already the newest' not in roosterd_apt.stdout"
  environment: { LC_ALL: C }
  when: ansible_facts.pkg_mgr == 'apt'

- name: Install {{ roosterd_package }} with dnf
  ansible.builtin.dnf:
    name: /var/cache/{{ roosterd_file | basename }}
    disable_gpg_check: true
  when: ansible_facts.pkg_mgr != 'apt'
