# Baton for the CPU. From the repository's root:
#   docker build -f deploy/Dockerfile -t baton:0.1.0 .
FROM mambaorg/micromamba:2.3.2 AS micromamba

FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src/baton
COPY . .
RUN --mount=type=cache,target=/root/.cache/baton ./dev --no-cuda package
RUN mkdir /opt/baton && tar -xzf dist/baton-*.tar.gz --strip-components=1 -C /opt/baton

FROM debian:12-slim
# curl is for `helm test`, and for the probes of a router that asks for client certificates.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp baton \
    && install -d -o baton -g baton /var/cache/huggingface
COPY --from=build /opt/baton /opt/baton
ENV PATH=/opt/baton/bin:$PATH HF_HOME=/var/cache/huggingface
USER 10001:10001
EXPOSE 8000 50051
ENTRYPOINT ["baton"]
CMD ["serve", "--host", "0.0.0.0"]
