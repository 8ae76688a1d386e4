FROM rust:1-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo install --locked --path . --root /out

# glibc and the CA roots that package downloads need; no shell.
FROM gcr.io/distroless/cc-debian13
COPY --from=build /out/bin/tapline /usr/local/bin/tapline
USER 10001:10001
ENTRYPOINT ["tapline"]
