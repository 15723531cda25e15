---
- name: Make the service's group
  ansible.builtin.group: { name: joulebook, system: true }
  when: not joulebook_root

- name: Make the service's account
  ansible.builtin.user:
    name: joulebook
    group: joulebook
    system: true
    home: /var/lib/joulebook
    create_home: false
    shell: /usr/sbin/nologin
  when: not joulebook_root

# Ansible would give a missing parent the owner and mode of its child.
- name: Make the directories above its own
  ansible.builtin.file: { path: "{{ joulebook_root }}/{{ item }}", state: directory }
  loop: [var/lib, usr/local/sbin]

- name: Make its directories
  ansible.builtin.file:
    path: "{{ joulebook_root }}/var/lib/{{ item }}"
    state: directory
    owner: "{{ joulebook_account }}"
    group: "{{ joulebook_group }}"
    mode: "0700"
  loop: [joulebook, joulebook-backups]

- name: Copy the certificate and its key
  ansible.builtin.copy:
    src: "{{ item.value }}"
    dest: "{{ joulebook_etc }}/{{ item.key }}"
    group: "{{ joulebook_group }}"
    mode: "0640"
  loop: "{{ {'tls.crt': joulebook_tls_cert_file, 'tls.key': joulebook_tls_key_file} | dict2items }}"
  diff: false
  when: joulebook_tls_cert_file | length > 0
  notify: Restart Joulebook

- name: Write its settings
  ansible.builtin.template: { src: variables.env.j2, dest: "{{ joulebook_etc }}/service.env", mode: "0600" }
  vars:
    variables: "{{ joulebook_service_variables | combine(joulebook_environment) }}"
  diff: false
  notify: Restart Joulebook

- name: Install joulebook-admin
  ansible.builtin.copy:
    content: >-
      {{ lookup('ansible.builtin.file', joulebook_bundle ~ '/systemd/joulebook-admin', rstrip=false)
      | replace(' /etc/', ' ' ~ joulebook_root ~ '/etc/')
      | replace('runuser -u joulebook -- ', joulebook_root or 'runuser -u joulebook -- ') }}
    dest: "{{ joulebook_admin }}"
    mode: "0755"

- name: Copy the site file
  ansible.builtin.copy: { src: "{{ joulebook_site_file }}", dest: "{{ joulebook_etc }}/site.toml", mode: "0644" }
  register: joulebook_site
  when: joulebook_site_file | length > 0

# Every time, so that a file that was refused fails again. One that is in force changes nothing.
- name: Apply it
  ansible.builtin.command: { argv: ["{{ joulebook_admin }}", apply, "{{ joulebook_etc }}/site.toml"], chdir: / }
  changed_when: joulebook_site is changed
  when: joulebook_site_file | length > 0
