# deploy/image/push.sh builds this for amd64 and arm64 and pushes the result.
ARG GO_IMAGE=golang:1.26

# Go cross-compiles, so this stage runs on the builder's own platform and needs no emulation.
FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=devel
ARG COMMIT=unknown
# OpenShift runs the image under a user ID of its choice, so anyone may write the two scratch folders.
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X main.version=$VERSION -X main.commit=$COMMIT" \
      -o /rootfs/usr/local/bin/meshgate ./cmd/meshgate \
 && mkdir -p /rootfs/tmp /rootfs/run/meshgate /rootfs/licenses \
 && cp LICENSE /rootfs/licenses/ \
 && chmod -R a+rX /rootfs \
 && chmod 1777 /rootfs/tmp /rootfs/run/meshgate

FROM scratch
ARG VERSION=devel
ARG COMMIT=unknown
LABEL org.opencontainers.image.title=meshgate \
      org.opencontainers.image.description="A gateway into an Ansible Receptor mesh" \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.revision=$COMMIT
COPY --from=build /rootfs/ /
ENV PATH=/usr/local/bin
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["/usr/local/bin/meshgate"]
CMD ["serve", "--listen=:8443"]
