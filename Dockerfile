FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim AS plain
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl poppler-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 leveret \
    && install -d -o leveret /crawl /crawl/results
COPY --from=build /src/target/dist/leveret /usr/local/bin/leveret
USER 10001
WORKDIR /crawl
ENTRYPOINT ["leveret"]
CMD ["worker"]

FROM plain AS browser
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium chromium-sandbox fonts-liberation \
    && rm -rf /var/lib/apt/lists/*
USER 10001

# What a build with no target gives.
FROM plain
