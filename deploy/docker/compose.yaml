# A cluster on one machine, for the study in the folder STUDY:
#   export STUDY=/path/to/study STUDY_USER="$(id -u):$(id -g)"
#   docker compose up --build --detach --scale worker=4
#   docker compose run --rm distridge run study.toml --scheduler tcp://scheduler:8786
name: distridge

x-node: &node
  image: distridge
  pull_policy: never
  init: true
  user: ${STUDY_USER:-1000:1000}
  volumes:
    - ${STUDY:?Set STUDY to the absolute path of the study's folder}:/study
  # For a store on S3. Each is passed on only if it is set.
  environment:
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - AWS_SESSION_TOKEN
    - AWS_ENDPOINT_URL

services:
  scheduler:
    <<: *node
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command: [dask, scheduler]
    # Only the dashboard is published, and only to this machine.
    ports:
      - 127.0.0.1:8787:8787

  worker:
    <<: *node
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    depends_on: [scheduler]
    scale: 2

  distridge:
    <<: *node
    entrypoint: [distridge]
    depends_on: [scheduler]
    profiles: [command]
