# From the repository's root: docker build --file deploy/Dockerfile --tag daskcluster .
FROM python:3.12-slim AS build
ARG EXTRAS=s3
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY daskcluster daskcluster
RUN python -m venv /opt/daskcluster && /opt/daskcluster/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.12-slim
COPY --from=build /opt/daskcluster /opt/daskcluster
RUN useradd --uid 10001 --home-dir /tmp --no-create-home daskcluster \
    && install --directory --owner daskcluster /data
# numba compiles for the processor that it runs on, so kernels made here would miss on most nodes.
# Only /tmp has to be writable, which suits a read-only root and any user id.
ENV PATH=/opt/daskcluster/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1
USER 10001
WORKDIR /data
ENTRYPOINT ["daskcluster"]
CMD ["--help"]
