# From the repository's root: docker build --file deploy/Dockerfile --tag daskcluster .
FROM python:3.12-slim
ARG EXTRAS=s3
# An empty stand-in for the package brings in the dependencies, so this layer lasts until pyproject.toml changes.
COPY pyproject.toml /source/
RUN cd /source && mkdir daskcluster && echo '__version__ = "0"' > daskcluster/_version.py \
    && touch README.md LICENSE \
    && python -m venv /opt/daskcluster \
    && /opt/daskcluster/bin/pip install --no-cache-dir ".[${EXTRAS}]"
COPY README.md LICENSE /source/
COPY daskcluster /source/daskcluster
RUN /opt/daskcluster/bin/pip install --no-cache-dir --no-deps --force-reinstall /source && rm -r /source
# The kernels are stored beside the package. A node with another processor than this one compiles its own.
RUN /opt/daskcluster/bin/daskcluster compile
RUN useradd --uid 10001 --home-dir /tmp --no-create-home daskcluster \
    && install --directory --owner daskcluster /data
# Only /tmp has to be writable, which suits a read-only root and any user id.
ENV PATH=/opt/daskcluster/bin:$PATH \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1
USER 10001
WORKDIR /data
ENTRYPOINT ["daskcluster"]
CMD ["--help"]
