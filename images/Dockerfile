# For those who would rather use Docker than `make image`. From the top of the checkout:
#   docker build -f images/Dockerfile -t localhost/storage-provisioner:dev .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
ARG VERSION=v0.0.0-dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM scratch
ARG VERSION=v0.0.0-dev
LABEL org.opencontainers.image.title=storage-provisioner \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION
COPY --from=build /src/out/storage-provisioner /storage-provisioner
# The agent mostly waits, so its memory matters more than its processor time.
ENV GOGC=33
USER 0:0
ENTRYPOINT ["/storage-provisioner"]
