# The official PostgreSQL image with facevec. From the top of the tree:
#
#     docker build -f docs/Dockerfile -t facevec .
#     docker run --gpus all -e POSTGRES_PASSWORD=... facevec

ARG POSTGRES=18-bookworm
ARG CUDA=13.0.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu22.04 AS cuda

FROM postgres:${POSTGRES} AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
        build-essential patchelf pkg-config "postgresql-server-dev-$PG_MAJOR" \
        libjpeg-dev libpng-dev libopenblas-dev libvips-dev
COPY --from=cuda /usr/local/cuda/ /usr/local/cuda/
COPY . /facevec/
RUN make -C /facevec -j"$(nproc)" NVCC=/usr/local/cuda/bin/nvcc deb

FROM postgres:${POSTGRES}
COPY --from=build /facevec/.build/dist/ /tmp/facevec/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/facevec/*.deb && \
    rm -rf /tmp/facevec /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
