- name: Find the file of {{ item }}
  ansible.builtin.set_fact:
    roosterd_file: "{{ query('fileglob', roosterd_packages ~ '/' ~ pattern % roosterd_version) | first }}"
  vars:
    pattern: "{{ item }}{{ '_%s_*.deb' if ansible_facts.pkg_mgr == 'apt' else '-%s-*.rpm' }}"

- name: Copy {{ item }}
  ansible.builtin.copy:
    src: "{{ roosterd_file }}"
    dest: /var/cache/{{ roosterd_file | basename }}
    mode: "0644"

- name: Install {{ item }} with apt
  ansible.builtin.command: >-
    apt-get install -y -o Dpkg::Options::=--force-confold /var/cache/{{ roosterd_file | basename }}
  register: roosterd_apt
  changed_when: "'already the newest' not in roosterd_apt.stdout"
  environment: { LC_ALL: C }
  when: ansible_facts.pkg_mgr == 'apt'
  notify: "Installed {{ item }}"

- name: Install {{ item }} with dnf
  ansible.builtin.dnf:
    name: /var/cache/{{ roosterd_file | basename }}
    disable_gpg_check: true
  when: ansible_facts.pkg_mgr != 'apt'
  notify: "Installed {{ item }}"
