ARG CUDA=12.8.1

FROM debian:bookworm-slim AS build-cpu
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends build-essential python3-venv \
    && rm -rf /var/lib/apt/lists/*
# Not tuned to the building machine, so that the image runs on others: on x86-64 this means AVX2.
ENV CMAKE_ARGS="-DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF"
COPY . /source
RUN python3 -m venv /opt/toolbound && /opt/toolbound/bin/pip install --no-cache-dir /source

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build-cuda
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends build-essential python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV CMAKE_ARGS="-DGGML_CUDA=ON -DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF"
COPY . /source
RUN python3 -m venv /opt/toolbound && /opt/toolbound/bin/pip install --no-cache-dir /source

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04 AS cuda
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* && install -d -o 1000 -m 700 /data
COPY --from=build-cuda /opt/toolbound /opt/toolbound
ENV PATH="/opt/toolbound/bin:$PATH" HOME=/data TOOLBOUND_HOME=/data TOOLBOUND_HOST=0.0.0.0 TOOLBOUND_PORT=8000
USER 1000
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30m CMD curl -fsS -m 5 "http://127.0.0.1:$TOOLBOUND_PORT/health" || exit 1
ENTRYPOINT ["toolbound"]
CMD ["serve"]

FROM debian:bookworm-slim AS cpu
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* && install -d -o 1000 -m 700 /data
COPY --from=build-cpu /opt/toolbound /opt/toolbound
ENV PATH="/opt/toolbound/bin:$PATH" HOME=/data TOOLBOUND_HOME=/data TOOLBOUND_HOST=0.0.0.0 TOOLBOUND_PORT=8000
USER 1000
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30m CMD curl -fsS -m 5 "http://127.0.0.1:$TOOLBOUND_PORT/health" || exit 1
ENTRYPOINT ["toolbound"]
CMD ["serve"]
