FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential && rm -rf /var/lib/apt/lists/*
# Not tuned to the building machine, so that the image runs on others: on x86-64 this means AVX2.
ENV CMAKE_ARGS="-DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF"
WORKDIR /source
COPY pyproject.toml README.md models.txt ./
COPY grammars grammars
COPY server server
RUN python -m venv /opt/toolbound && /opt/toolbound/bin/pip install --no-cache-dir .

FROM python:3.12-slim-bookworm AS cpu
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 toolbound && install -d -o toolbound /data
COPY --from=build /opt/toolbound /opt/toolbound
ENV PATH="/opt/toolbound/bin:$PATH" TOOLBOUND_HOME=/data TOOLBOUND_HOST=0.0.0.0
USER 1000
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["toolbound"]
CMD ["serve"]
