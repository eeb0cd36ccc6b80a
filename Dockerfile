# docker build --build-arg VERSION=v0.1.0 --tag REPOSITORY:v0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY hack/image/go.mod hack/image/go.sum hack/image/
RUN go mod download && go mod download -C hack/image
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=v0.0.0-devel
ARG PROGRAMS="davit davit-aws davit-azure davit-gce"
RUN --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH hack/release "$VERSION" --image /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
WORKDIR /
ENV PATH=/
EXPOSE 8085
# There is no entry point, so that a pod may name ./cluster-autoscaler in its command or its args.
CMD ["/davit"]
