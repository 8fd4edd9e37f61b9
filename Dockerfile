# The HTTP service on the small runtime. docs/install.md says how to build and run it.

FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/trunkhub \
    && /opt/trunkhub/bin/pip install --no-cache-dir /source/serving

FROM python:3.12-slim
COPY --from=build /opt/trunkhub /opt/trunkhub
ENV PATH=/opt/trunkhub/bin:$PATH
ENV TRUNKHUB_CACHE=/tmp/trunkhub
# A number, because Kubernetes cannot tell from a name that this is not root.
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["trunkhub", "serve", "--host", "0.0.0.0", "--port", "8000"]
CMD ["/gallery"]
