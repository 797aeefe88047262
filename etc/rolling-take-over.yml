# Takes a fleet over from the Python agent: one canary first, and no host after the first that fails.
# With --check it changes nothing, and lists the hosts that would refuse. See docs/runbooks/migrate.md.
#
#   ansible-playbook -i INVENTORY rolling-take-over.yml [-e holdfast_deb=PACKAGE] [--check]
- name: Take the fleet over
  hosts: "{{ holdfast_hosts | default('holdfast') }}"
  become: true
  gather_facts: false
  serial:
    - 1
    - "{{ holdfast_batch | default(1) }}"
  any_errors_fatal: true
  vars:
    # Such as ["--unit", "NAME"].
    holdfast_options: []
    holdfast_command: "{{ ['holdfast', 'take-over'] + holdfast_options }}"

  tasks:
    - name: Install the package and take over
      ansible.builtin.import_tasks: tasks/change-host.yml

- name: List the hosts that would refuse
  hosts: "{{ holdfast_hosts | default('holdfast') }}"
  gather_facts: false
  tasks:
    - name: List them
      ansible.builtin.import_tasks: tasks/list-refusals.yml
