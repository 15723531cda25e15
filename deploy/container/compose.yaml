# Beside this file, put .env and the directory config/, with site.toml, tls.crt and tls.key. See docs/admin.md.
name: joulebook

services:
  joulebook:
    build: &build
      context: ../..
      dockerfile: deploy/container/Containerfile
    command: [serve, --host, 0.0.0.0, --port, "8470", --tls, /etc/joulebook/tls.crt, /etc/joulebook/tls.key]
    env_file: .env
    environment: &environment
      JOULEBOOK_DB: postgresql://joulebook@db/joulebook
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["8470:8470"]
    volumes:
      - ./config:/etc/joulebook:ro,z
      - backups:/var/lib/joulebook
      - tmp:/tmp # uploads and restores may be larger than memory
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits: { nofile: 65536 }
    restart: unless-stopped
    stop_grace_period: 60s
    depends_on:
      db: { condition: service_healthy }
    healthcheck:
      # It trusts the service's own certificate, whoever signed it and for whatever name.
      test:
        - CMD
        - python
        - -c
        - |
          import ssl, urllib.request
          tls = ssl.create_default_context(cafile="/etc/joulebook/tls.crt")
          tls.check_hostname, tls.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
          urllib.request.urlopen("https://127.0.0.1:8470/healthz", context=tls)
      interval: 30s
      timeout: 10s
      start_period: 60s

  # The service has a worker of its own. For more: docker compose up --detach --scale worker=2
  worker:
    build: *build
    command: [worker]
    deploy: { replicas: 0 }
    env_file: .env
    environment: *environment
    volumes: ["./config:/etc/joulebook:ro,z"]
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 60s
    depends_on:
      joulebook: { condition: service_healthy }

  db:
    image: postgres:15
    environment:
      POSTGRES_USER: joulebook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["db:/var/lib/postgresql/data"]
    shm_size: 256mb
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      # Over TCP: while it sets itself up, it answers on its socket and then restarts.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, joulebook]
      interval: 5s
      retries: 24

volumes:
  backups:
  db:
  tmp:
