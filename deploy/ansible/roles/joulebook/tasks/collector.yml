---
- name: Write the token
  ansible.builtin.copy: { content: "{{ joulebook_token }}\n", dest: "{{ joulebook_etc }}/node.token", mode: "0600" }
  no_log: true

- name: Write the collector's settings
  ansible.builtin.template: { src: variables.env.j2, dest: "{{ joulebook_etc }}/collector.env", mode: "0644" }
  vars:
    variables: "{{ joulebook_collector_variables }}"
  notify: Restart Joulebook

- name: Install Slurm's hook
  ansible.builtin.copy: { src: "{{ joulebook_bundle }}/slurm/hook.sh", dest: "{{ joulebook_etc }}/hook.sh", mode: "0755" }
