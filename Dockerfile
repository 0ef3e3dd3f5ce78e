# docker build --target cpu -t fewpick .    or    docker build --target cuda -t fewpick .
FROM python:3.14-slim AS cpu
COPY . /source
# The weights are downloaded at build time, so that the container needs no network. Any user id can read them, and write /data.
ENV HF_HOME=/opt/huggingface
RUN pip install --no-cache-dir /source \
    && python -c "import fewpick, numpy; fewpick.LocalClient().search({'a': numpy.zeros((8, 8), 'uint8')}, 'a')" \
    && chmod -R a+rX $HF_HOME && install -d -m 1777 /data
ENV HF_HUB_OFFLINE=1 HOME=/tmp
USER 10001
VOLUME /data
EXPOSE 50051
# Queries the metrics endpoint, which works the same with a token, TLS or client certificates.
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; assert b'fewpick_serving 1' in r.urlopen('http://127.0.0.1:9090').read()"]
ENTRYPOINT ["fewpick", "serve", "--host", "0.0.0.0", "--data", "/data", "--metrics", "9090"]

FROM cpu AS cuda
USER root
RUN pip install --no-cache-dir "/source[cuda]"
USER 10001
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["fewpick", "serve", "--host", "0.0.0.0", "--data", "/data", "--metrics", "9090", "--device", "cuda"]
