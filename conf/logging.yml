# Kedro shows warnings only, through Python's default handler, which prints above the progress bars.
# To see each node and dataset, give the `kedro` logger `level: INFO` and `handlers: [console]`.
version: 1
disable_existing_loggers: false

handlers:
  console:
    class: logging.StreamHandler

loggers:
  kedro:
    level: WARNING
  # Its advice after a failure is --from-nodes; here --only-missing-outputs is what resumes.
  kedro.runner:
    level: ERROR
  # It would repeat each error that the command prints anyway.
  kedro.pipeline.node:
    level: CRITICAL
