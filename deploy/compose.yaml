# Nightly retraining on one host. docs/schedule.md explains how to start it.
name: manyfit

x-manyfit: &manyfit
  image: manyfit:0.3.0
  pull_policy: build
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]

  prefect:
    <<: *manyfit
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      PREFECT_SERVER_API_AUTH_STRING: manyfit:${PREFECT_PASSWORD:?choose a password for Prefect}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')

  scheduler:
    <<: *manyfit
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
    ports:
      - 127.0.0.1:8787:8787
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')

  worker: # more with `docker compose up --scale worker=8`
    <<: *manyfit
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --dashboard-address, "127.0.0.1:8790"]
    deploy: { replicas: 2 }
    depends_on:
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8790/health')

  job:
    <<: *manyfit
    command:
      - manyfit
      - schedule
      - jobs/${JOB:-bag.toml}
      - --cron
      - ${CRON:-0 2 * * *}
      - --timezone
      - ${TIMEZONE:-UTC}
      - --cluster
      - tcp://scheduler:8786
      - --now
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: http://127.0.0.1:4200
      PREFECT_API_AUTH_STRING: manyfit:${PREFECT_PASSWORD:?choose a password for Prefect}
    volumes:
      - ./jobs:/srv/manyfit/jobs:ro
      - ./data:/srv/manyfit/data:ro
      - models:/srv/manyfit/models
      - store:/srv/manyfit/home
    depends_on:
      prefect: { condition: service_healthy }
      worker: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      # The schedule touches its lock file whenever it has polled the Prefect server.
      test: [CMD, sh, -c, "find models -maxdepth 3 -name .schedule-lock -mmin -1 | grep -q ."]

  serve: # docs/serving.md. It restarts until the job has promoted a first model.
    <<: *manyfit
    profiles: [serve]
    command: [manyfit, serve, "models/${MODEL:-diabetes}", --host, 0.0.0.0, --port, "8000"]
    environment:
      MANYFIT_SERVE_TOKEN: ${MANYFIT_SERVE_TOKEN:-} # it refuses to start without one
    volumes:
      - models:/srv/manyfit/models:ro
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 30s
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')

volumes:
  database:
  models:
  store:
