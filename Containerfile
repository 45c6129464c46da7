# This file has never been built by a container engine. `tox -e switch-over` runs its steps as a
# script instead. docs/nova-cloud.rst says how to run the image.
FROM python:3.11-slim

COPY LICENSE README.rst pyproject.toml setup.cfg /usr/src/scheduler-service/
COPY scheduler_service /usr/src/scheduler-service/scheduler_service

RUN python3 -m venv /opt/scheduler-service
RUN /opt/scheduler-service/bin/pip install --no-cache-dir "/usr/src/scheduler-service[mysql,postgresql]"

# The container must run as a user who may read nova.conf, and each deployer numbers that user
# differently. So any user may write here.
RUN install -d -m 1777 /var/lib/scheduler-service

ENV PATH=/opt/scheduler-service/bin:$PATH
ENV XDG_DATA_HOME=/var/lib
USER 65534:65534

CMD ["scheduler-service", "--config-file", "/etc/nova/nova.conf", \
     "--config-file", "/etc/scheduler-service/scheduler-service.conf"]
