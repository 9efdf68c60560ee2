# One image for every role. From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu  -t mosaic-prep:cpu  .
#   docker build -f deploy/Dockerfile --target cuda -t mosaic-prep:cuda .

FROM python:3.11-slim-bookworm AS base
# KubeRay's probes run wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home prep \
    && install --directory --owner prep --group prep /cache /runs \
    # Without this file, Ray asks the clouds' metadata addresses even with its statistics off.
    && echo '{}' > /home/prep/ray_bootstrap_config.yaml
ENV HOME=/home/prep \
    XDG_CACHE_HOME=/cache \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    # Ray would still report, once, that its statistics are off.
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
WORKDIR /home/prep
CMD ["prep", "--help"]

FROM base AS wheel
COPY pyproject.toml README.md /source/
COPY prep /source/prep
COPY service /source/service
COPY trainer /source/trainer
RUN pip wheel --no-deps --wheel-dir /wheel /source

# In both targets torch has its own layer, which a change to the source leaves cached.
# KubeRay submits jobs through Ray's dashboard, hence ray[default]; its version is the RayJob's.

# PyPI's torch brings the CUDA libraries with it, so the node needs only NVIDIA's driver:
# 580 or later, for a GPU of compute capability 7.5 (T4, RTX 20) or above.
FROM base AS cuda
# torch.compile needs a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && pip install torch==2.14.1 torchvision==0.29.1
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install "$(echo /wheel/*.whl)[train]" "ray[default]==2.61.0"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000:1000

FROM base AS cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch==2.14.1 torchvision==0.29.1
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install "$(echo /wheel/*.whl)[train]" "ray[default]==2.61.0"
USER 1000:1000
