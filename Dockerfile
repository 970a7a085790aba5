FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package seedlet

FROM debian:bookworm-slim
# For clusters whose kubeconfig names no authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/seedlet /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["seedlet"]
CMD ["run"]
