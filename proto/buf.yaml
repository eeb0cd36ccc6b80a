version: v2
lint:
  use: [STANDARD]
  # Cluster Autoscaler fixes these packages, services and methods: their names are on the wire.
  ignore_only:
    PACKAGE_DIRECTORY_MATCH: [externalgrpc]
    PACKAGE_VERSION_SUFFIX: [externalgrpc, grpcplugin]
    SERVICE_SUFFIX: [externalgrpc, grpcplugin]
breaking:
  use: [FILE]
