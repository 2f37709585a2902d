# The shape of vLLM's wheel build: one file for two systems, uv, and requirements files.
ARG BUILD_BASE_IMAGE=nvidia/cuda:12.9.1-devel-ubuntu22.04
ARG BUILD_OS=ubuntu

FROM ${BUILD_BASE_IMAGE} AS base
ARG BUILD_OS
ARG PYTHON_VERSION=3.12
ARG TORCH_INDEX=https://download.pytorch.org/whl/cu129

RUN if [ "${BUILD_OS}" = "manylinux" ]; then \
        dnf install -y --setopt=install_weak_deps=False ccache git curl sudo rdma-core-devel; \
    else \
        apt-get update && apt-get install -y ccache git curl sudo libibverbs-dev; \
    fi
RUN uv venv --python ${PYTHON_VERSION} /opt/venv
ENV VIRTUAL_ENV=/opt/venv UV_INDEX_STRATEGY=unsafe-best-match

WORKDIR /workspace
COPY requirements/common.txt requirements/cuda.txt requirements/
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install -r requirements/cuda.txt --extra-index-url ${TORCH_INDEX}

FROM base AS rust
RUN dnf install -y --setopt=install_weak_deps=False make unzip

FROM base AS build
COPY . .
RUN python3 setup.py bdist_wheel --dist-dir=dist -j "$(nproc)"
