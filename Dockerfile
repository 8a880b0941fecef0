# The full image has the compilers for any dependency that has no wheel on this processor.
FROM python:3.14-trixie AS build
COPY . /source
RUN python -m venv /opt/pctr && /opt/pctr/bin/pip install --no-cache-dir /source

# There is no Java here: this image is for workers and commands, against a Kafka that runs elsewhere.
FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home --home-dir /var/lib/pctr pctr && install -d -o pctr /var/cache/pctr
COPY --from=build /opt/pctr /opt/pctr
ENV PATH=/opt/pctr/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/pctr \
    PCTR_STATE_DIR=/var/lib/pctr/state
USER 10001
WORKDIR /var/lib/pctr
# Outside the state's volume, which would hide them. They are for this kind of processor: another compiles its own.
RUN pctr compile
EXPOSE 8080
ENTRYPOINT ["pctr"]
CMD ["run"]
