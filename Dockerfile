# The builder needs Go and a CA bundle at Debian's path.
ARG BUILDER=docker.io/library/golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /image/usr/bin/tiercache ./cmd/tiercache \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image/ /
USER 65532:65532
# Clients, admin, gossip, and requests between nodes.
EXPOSE 6380 9180 7946 7946/udp 7947
ENTRYPOINT ["/usr/bin/tiercache"]
CMD ["serve", "--config", "/etc/tiercache/tiercache.yaml"]
