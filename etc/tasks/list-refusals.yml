# Fails a run with --check if any host would refuse, and names each with its reason.
- name: Name the hosts that would refuse
  when: ansible_check_mode and holdfast_result.rc != 0
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }} would refuse: {{ holdfast_result.stderr | default('') or holdfast_result.msg }}"
