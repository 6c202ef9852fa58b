# One image for both containers of both pods. `make image` builds it, from a folder that holds
# `spokegate`, `spokegate-sidecar`, `filter.wasm` and `half_close.so` for the architecture at hand.
ARG BASE=docker.io/envoyproxy/envoy:v1.40.2
FROM ${BASE}

LABEL org.opencontainers.image.title="Spokegate" \
      org.opencontainers.image.licenses="Apache-2.0"

COPY --chmod=755 spokegate spokegate-sidecar /usr/local/bin/
COPY filter.wasm half_close.so /usr/local/lib/spokegate/
RUN chmod -R a+rX /usr/local/lib/spokegate

# A number, so that kubelet can tell that it is not root. Any other works too, as OpenShift needs.
USER 65532:65532

# A binary for another architecture or a newer C library fails here, and not in a cluster.
RUN spokegate --version && spokegate-sidecar --version

ENTRYPOINT ["spokegate"]
CMD ["--help"]
