# Not built in CI. From the repository's root:
#   docker build --file examples/deploy/Dockerfile --tag streamkpi .

# The full image has the C compiler that the kernels need.
FROM python:3.11-bookworm AS build
# Such as "[avro,sql]".
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md constraints.txt ./
COPY streamkpi streamkpi
COPY connectors connectors
RUN python -m venv /opt/streamkpi \
    && PIP_CONSTRAINT=/source/constraints.txt /opt/streamkpi/bin/pip install --no-cache-dir ".${EXTRAS}"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group streamkpi \
    && install -d -o streamkpi -g streamkpi -m 0750 /var/lib/streamkpi
COPY --from=build /opt/streamkpi /opt/streamkpi
ENV PATH=/opt/streamkpi/bin:$PATH
USER 10001
WORKDIR /var/lib/streamkpi
VOLUME /var/lib/streamkpi
EXPOSE 9464
# With no shell in between, SIGTERM and SIGHUP reach streamkpi itself.
ENTRYPOINT ["streamkpi"]
CMD ["run", "/var/lib/streamkpi"]
