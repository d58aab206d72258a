# `make image` gathers the program, its C libraries and the certificate authorities into root/, and builds this.
FROM scratch
COPY root/ /
LABEL org.opencontainers.image.title="cluster-api-provider-vmss" org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
ENTRYPOINT ["/capvmss"]
CMD ["manager"]
