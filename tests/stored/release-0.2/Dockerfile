# cudalock:begin release=stored stage=app
# Written by `cudalock emit dockerfile`. Change the manifest, not this block.
ARG CUDALOCK_APP_IMAGE=oci:locks/image
FROM ${CUDALOCK_APP_IMAGE:-oci:locks/image} AS app
ARG CUDALOCK_SNAPSHOT
ARG CUDALOCK_MIRRORS
ARG CUDALOCK_PYTHON
ARG SOURCE_DATE_EPOCH
USER 0
RUN --mount=type=secret,id=netrc,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    --mount=type=secret,id=client-cert,mode=0444 \
    --mount=type=cache,id=cudalock,target=/run/cudalock-downloads,mode=0777 \
    --mount=type=bind,source=cudalock/layer-da6cf5de1cfba5d8.sh,target=/run/cudalock-install.sh \
    sh /run/cudalock-install.sh
RUN --mount=type=secret,id=netrc,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    --mount=type=secret,id=client-cert,mode=0444 \
    --mount=type=cache,id=cudalock,target=/run/cudalock-downloads,mode=0777 \
    --mount=type=bind,source=cudalock/stored.app.sh,target=/run/cudalock-install.sh \
    sh /run/cudalock-install.sh
USER 1001
ENV NCCL_VERSION=2.30.7
# cudalock:end
