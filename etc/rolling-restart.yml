# Restarts holdfast one host at a time, and stops at the first host that refuses. See docs/runbooks/upgrade.md.
#
#   ansible-playbook -i INVENTORY rolling-restart.yml [-e holdfast_deb=PACKAGE]
- name: Restart holdfast across the fleet
  hosts: "{{ holdfast_hosts | default('holdfast') }}"
  become: true
  gather_facts: false
  serial: "{{ holdfast_batch | default(1) }}"
  any_errors_fatal: true
  vars:
    # The --config-file options of the unit, if it has any.
    holdfast_options: []

  tasks:
    - name: Install the package, which leaves the running agent alone
      when: holdfast_deb is defined
      block:
        - name: Copy the package
          ansible.builtin.copy:
            src: "{{ holdfast_deb }}"
            dest: /var/cache/apt/archives/holdfast.deb
            mode: "0644"

        - name: Install the package
          ansible.builtin.command: apt-get install --yes --reinstall --allow-downgrades /var/cache/apt/archives/holdfast.deb
          changed_when: true

    - name: Restart, unless the agent could not come back into sync
      ansible.builtin.command:
        argv: "{{ ['holdfast', 'restart'] + holdfast_options }}"
      register: holdfast_restart
      changed_when: holdfast_restart.stdout.startswith('Restarted')

    - name: Say what changed
      ansible.builtin.debug:
        var: holdfast_restart.stdout_lines
