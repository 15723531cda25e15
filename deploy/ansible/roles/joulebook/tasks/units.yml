---
- name: Make systemd's directories
  ansible.builtin.file: { path: "{{ joulebook_root }}/etc/systemd/system/{{ item.wanted_by }}.wants", state: directory }
  loop: &wanted "{{ joulebook_units[joulebook_part] | default([]) | selectattr('wanted_by', 'defined') }}"

- name: Install the units
  ansible.builtin.copy:
    src: "{{ joulebook_bundle }}/systemd/{{ item.name }}"
    dest: "{{ joulebook_root }}/etc/systemd/system/{{ item.name }}"
    mode: "0644"
  loop: "{{ joulebook_units[joulebook_part] | default([]) }}"
  notify: Restart Joulebook

# The links that `systemctl enable` makes; an image has no systemd running to make them.
- name: Enable them
  ansible.builtin.file:
    src: /etc/systemd/system/{{ item.name }}
    dest: "{{ joulebook_root }}/etc/systemd/system/{{ item.wanted_by }}.wants/{{ item.name }}"
    state: link
    follow: false
    force: true
  loop: *wanted

- name: Start them
  ansible.builtin.systemd: { name: "{{ item.name }}", state: started, daemon_reload: true }
  loop: *wanted
  when: joulebook_start | bool
