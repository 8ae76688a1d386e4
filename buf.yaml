version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENTS]
  except:
    # `required` is the point: generated clients refuse to encode a partial FunctionMeta.
    - FIELD_NOT_REQUIRED
    # `tapline.v1.Executor/Lease` reads better in a grpcurl line.
    - SERVICE_SUFFIX
breaking:
  use: [FILE]
