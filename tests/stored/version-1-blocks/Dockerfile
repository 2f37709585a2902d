# cudalock:begin release=stored stage=runtime part=args
ARG CUDALOCK_RUNTIME_IMAGE
# cudalock:end
# cudalock:begin release=stored stage=base
# Written by `cudalock emit dockerfile`. Change the manifest, not this block.
ARG CUDALOCK_BASE_IMAGE=stand-in.invalid/base:1@sha256:999524601d09351323eb30b9395ec3883bf090cdbe8ec9c4187d57207061ff3b
FROM ${CUDALOCK_BASE_IMAGE:-stand-in.invalid/base:1@sha256:999524601d09351323eb30b9395ec3883bf090cdbe8ec9c4187d57207061ff3b} AS base
ARG CUDALOCK_SNAPSHOT
ARG CUDALOCK_MIRRORS
ARG CUDALOCK_PYTHON
RUN --mount=type=secret,id=netrc,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    --mount=type=secret,id=client-cert,mode=0444 \
    --mount=type=bind,source=cudalock/stored.base.sh,target=/run/cudalock-install.sh \
    sh /run/cudalock-install.sh
ENV CUDA_VERSION=13.4.1
# cudalock:end

# cudalock:begin release=stored stage=runtime
# Written by `cudalock emit dockerfile`. Change the manifest, not this block.
ARG CUDALOCK_RUNTIME_IMAGE=built-elsewhere
FROM ${CUDALOCK_RUNTIME_IMAGE:-built-elsewhere} AS runtime
ARG CUDALOCK_SNAPSHOT
ARG CUDALOCK_MIRRORS
ARG CUDALOCK_PYTHON
RUN --mount=type=secret,id=netrc,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    --mount=type=secret,id=client-cert,mode=0444 \
    --mount=type=bind,source=cudalock/stored.runtime.sh,target=/run/cudalock-install.sh \
    sh /run/cudalock-install.sh
ENV CUDA_VERSION=13.4.1 \
    NCCL_VERSION=2.30.7 \
    TORCH_VERSION=2.14.0+cu132 \
    UV_CONSTRAINT=/etc/cudalock/constraints-base.txt
# cudalock:end
