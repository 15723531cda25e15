# Lets users on login nodes sign in by MUNGE. The host must run the cluster's munged, and know the cluster's users.
# Set JOULEBOOK_MUNGE_SITE and JOULEBOOK_PUBLIC_URL in .env, and run:
#     docker compose -f compose.yaml -f compose.munge.yaml up -d
services:
  joulebook:
    environment:
      USER: joulebook # the host's /etc/passwd does not list the container's own user
    volumes:
      - /run/munge:/run/munge:ro
      - /etc/passwd:/etc/passwd:ro
      - /var/lib/sss/pipes:/var/lib/sss/pipes:ro # for users in LDAP; leave it out if the host has no SSSD
