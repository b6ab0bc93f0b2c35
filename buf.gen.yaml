version: v2
plugins:
  - local: protoc-gen-go
    out: proto
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: proto
    opt: paths=source_relative
  # The JSON API. It is generated apart from the API's package, so that only the server links the gateway.
  - local: protoc-gen-grpc-gateway
    out: internal/server/gateway/sluicev1
    opt:
      - standalone=true
      - module=github.com/sluice/sluice/proto/sluice/v1
      - grpc_api_configuration=internal/server/gateway/routes.yaml
  - local: protoc-gen-openapiv2
    out: internal/server/gateway
    strategy: all
    exclude_types: [sluice.v1.ActionService]
    opt:
      - grpc_api_configuration=internal/server/gateway/routes.yaml
      - openapi_configuration=internal/server/gateway/openapi.yaml
      - allow_merge=true
      - merge_file_name=sluice
      - openapi_naming_strategy=simple
      - simple_operation_ids=true
