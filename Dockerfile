# Where the binary comes from: `compiled` here, or `prebuilt` by `make static`, which pulls no image.
ARG BINARY=compiled

FROM rust:1.95-bookworm AS compiled
RUN apt-get update && apt-get install --yes --no-install-recommends musl-tools \
    && rustup target add "$(uname -m)-unknown-linux-musl"
WORKDIR /source
COPY . .
RUN rm -rf dist && hack/static-binary.sh && mv dist/tokenrotor-linux-* /tokenrotor

FROM scratch AS prebuilt
ARG TARGETARCH
COPY --chmod=755 dist/tokenrotor-linux-${TARGETARCH} /tokenrotor

FROM ${BINARY} AS binary

# There is no CA bundle: the public roots, for remote clusters that name no CA, are in the binary.
FROM scratch
LABEL org.opencontainers.image.title=tokenrotor org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /LICENSE
COPY --from=binary /tokenrotor /tokenrotor
USER 65532:65532
ENTRYPOINT ["/tokenrotor"]
CMD ["run"]
