---
- name: Restart Joulebook
  ansible.builtin.systemd:
    name: "{{ joulebook_daemons[joulebook_part] }}"
    state: restarted
    daemon_reload: true
  when: joulebook_start | bool and joulebook_part in joulebook_daemons
