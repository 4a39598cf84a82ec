# From the repository's root: docker build -f examples/kubernetes/Dockerfile -t pipeyard:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN make build

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/pipeyard /opt/pipeyard/
COPY --from=build /source/target/release/plugins/ /opt/pipeyard/plugins/
RUN install -d -o 65532 /state
USER 65532
WORKDIR /state
ENTRYPOINT ["/opt/pipeyard/pipeyard"]
