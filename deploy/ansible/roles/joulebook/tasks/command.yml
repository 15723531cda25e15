---
- name: Say where the service is
  ansible.builtin.copy:
    content: |
      url = {{ joulebook_url | to_json }}
      {% if joulebook_ca_file %}
      ca_bundle = {{ (joulebook_etc ~ '/ca.pem') | to_json }}
      {% endif %}
    dest: "{{ joulebook_etc }}/client.toml"
    mode: "0644"

- name: Make the directory of commands
  ansible.builtin.file: { path: "{{ joulebook_root }}/usr/local/bin", state: directory }

- name: Put the command on the path
  ansible.builtin.file:
    src: "{{ joulebook_prefix }}/bin/joulebook"
    dest: "{{ joulebook_root }}/usr/local/bin/joulebook"
    state: link
    force: true
