# ansible-playbook -i YOUR_INVENTORY site.yml -e roosterd_packages=$PWD/../../dist
- hosts: central_managers:access_points:execute_nodes
  become: true
  roles: [roosterd]
