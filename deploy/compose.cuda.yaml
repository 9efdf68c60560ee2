# Trains on NVIDIA GPUs, one rank on each:
#   RANKS=2 docker compose -f compose.yaml -f compose.cuda.yaml up --build
services:
  trainer:
    image: mosaic-prep:cuda
    build: { context: .., dockerfile: deploy/Dockerfile, target: cuda }
    # As in compose.yaml, but a driver or a GPU that is too old is an error, and not the CPU.
    command: >-
      prep train --data s3://prep/${DATASET:-demo} --out /runs/${DATASET:-demo} --resume
      --device cuda --nproc ${RANKS:-2} ${TRAIN_OPTIONS:---batch-size 16}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
