_private: ${parameter:output}/private
_json: &json
  type: evenhand.datasets.artifact.ArtifactDataset
  dataset: json.JSONDataset
  versioned: true

table:
  type: evenhand.datasets.source.SourceDataset
  filepath: ${parameter:source.table}
  source: ${parameter:source}
  data: ${parameter:data}
  seed: ${parameter:seed}
provenance: {type: MemoryDataset}
rows: {<<: *json, filepath: "${_private}/rows.json"}
weights: {<<: *json, filepath: "${_private}/weights.json"}
metrics: {<<: *json, filepath: "${_private}/metrics.json", publish: metrics.json}
figures:
  <<: *json
  filepath: ${_private}/figures
  dataset: toy.report.DirectoryDataset
  publish: figures
