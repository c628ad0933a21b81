FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl poppler-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 leveret \
    && install -d -o leveret /crawl /crawl/results
COPY --from=build /src/target/release/leveret /usr/local/bin/leveret
USER 10001
WORKDIR /crawl
ENTRYPOINT ["leveret"]
CMD ["worker"]
