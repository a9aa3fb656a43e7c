ARG BASE=docker.io/library/python:3.11-slim

FROM $BASE AS build
WORKDIR /src
COPY . .
RUN python -m pip wheel --no-deps --wheel-dir /wheels .
RUN python -m venv --without-pip /opt/berth
# The lock file only pins versions here: its development tools are not installed.
RUN python -m pip --python /opt/berth install --constraint requirements-dev.txt /wheels/*.whl

FROM $BASE
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH PYTHONDONTWRITEBYTECODE=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10251
ENTRYPOINT ["berth"]
CMD ["run", "--listen-address=:10251"]
