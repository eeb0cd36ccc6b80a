# Run "buf generate" in this folder. go.mod pins protoc-gen-go.
version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: ..
    opt: module=github.com/davit/davit
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.0]
    out: ..
    opt: module=github.com/davit/davit
