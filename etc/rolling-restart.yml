# Restarts holdfast one host at a time, and stops at the first host that refuses.
# With --check it changes nothing, and lists the hosts that would refuse. See docs/runbooks/upgrade.md.
#
#   ansible-playbook -i INVENTORY rolling-restart.yml [-e holdfast_deb=PACKAGE] [--check]
- name: Restart holdfast across the fleet
  hosts: "{{ holdfast_hosts | default('holdfast') }}"
  become: true
  gather_facts: false
  serial: "{{ holdfast_batch | default(1) }}"
  any_errors_fatal: true
  vars:
    # Such as ["--timeout", "600"].
    holdfast_options: []
    holdfast_command: "{{ ['holdfast', 'restart'] + holdfast_options }}"

  tasks:
    - name: Install the package and restart
      ansible.builtin.import_tasks: tasks/change-host.yml

- name: List the hosts that would refuse
  hosts: "{{ holdfast_hosts | default('holdfast') }}"
  gather_facts: false
  tasks:
    - name: List them
      ansible.builtin.import_tasks: tasks/list-refusals.yml
