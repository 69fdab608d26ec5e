# From the repository's root: docker build --file deploy/Dockerfile --tag manyfit:0.3.0 .
FROM python:3.15-slim AS build
COPY . /source
RUN python -m venv /opt/manyfit \
    && /opt/manyfit/bin/pip install --no-cache-dir --only-binary :all: \
        --constraint /source/constraints.txt /source

FROM python:3.15-slim
COPY --from=build /opt/manyfit /opt/manyfit
# LightGBM links to the OpenMP runtime.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 manyfit \
    && install --directory --owner manyfit /srv/manyfit /srv/manyfit/models /srv/manyfit/home
USER 1000
WORKDIR /srv/manyfit
ENV PATH=/opt/manyfit/bin:$PATH \
    MANYFIT_HOME=/srv/manyfit/home \
    NUMBA_CACHE_DIR=/home/manyfit/kernels \
    DO_NOT_TRACK=1 \
    PYTHONUNBUFFERED=1
COPY deploy/jobs jobs
# Kernels are compiled for this processor. On another processor model, a container recompiles them.
RUN manyfit compile && manyfit demo --data-only --out .
CMD ["manyfit", "--help"]
