FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN ./install.sh --prefix /out && mkdir /data

# The gateway needs nothing but its binary and root certificates.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/crabtalk /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV CRABTALK_HOME=/data
WORKDIR /data
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/crabtalk"]
CMD ["serve", "--bind", "0.0.0.0:8080"]
