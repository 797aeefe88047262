# Installs the package, which leaves the running agent alone, and runs holdfast_command.
- name: Install the .deb
  when: holdfast_deb is defined and not ansible_check_mode
  block:
    - name: Copy the .deb
      ansible.builtin.copy:
        src: "{{ holdfast_deb }}"
        dest: /var/cache/apt/archives/holdfast.deb
        mode: "0644"

    - name: Install the .deb
      ansible.builtin.command: apt-get install --yes --reinstall --allow-downgrades /var/cache/apt/archives/holdfast.deb
      changed_when: true

- name: Run holdfast, which refuses if the agent could not come into sync
  ansible.builtin.command:
    argv: "{{ holdfast_command + (['--dry-run'] if ansible_check_mode else []) }}"
  check_mode: false
  register: holdfast_result
  changed_when: holdfast_result.stdout | default('') is search('^(Restarted|Taken over)', multiline=true)
  # A dry run goes on to the other hosts.
  failed_when: holdfast_result.rc != 0 and not ansible_check_mode

- name: Show its report
  ansible.builtin.debug:
    var: holdfast_result.stdout_lines
