# `docker compose up cpu`, or `docker compose up cuda`. The log shows the API key.
x-server: &server
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["toolbound:/data"]
  environment: [TOOLBOUND_MODEL, TOOLBOUND_API_KEY, HF_TOKEN]
  restart: unless-stopped
  stop_grace_period: 40s

services:
  cpu:
    <<: *server
    build: { context: ., target: cpu }
  cuda:
    <<: *server
    build: { context: ., target: cuda }
    profiles: [cuda]
    gpus: all

volumes:
  toolbound:
