# `${parameter:name}` is a validated parameter. Each run saves under its own id, as
# <output>/private/<file>/<run id>/<file>; a finished run copies those with `publish` to <output>.
# A node's output that has no entry here is passed in memory.

_private: ${parameter:output}/private

_source: &source
  type: evenhand.datasets.source.SourceDataset
  source: ${parameter:source}
  data: ${parameter:data}
  seed: ${parameter:seed}
  metadata: {kedro-viz: {layer: raw, preview: false}}

_artifact: &artifact
  type: evenhand.datasets.artifact.ArtifactDataset
  versioned: true

_bundle: &bundle
  type: evenhand.datasets.bundle.BundleDataset

_primary: &primary {<<: *artifact, metadata: {kedro-viz: {layer: primary, preview: false}}}
_feature: &feature {<<: *artifact, metadata: {kedro-viz: {layer: feature, preview: false}}}
_model_input: &model_input {<<: *artifact, metadata: {kedro-viz: {layer: model_input, preview: false}}}
_models: &models {<<: *artifact, metadata: {kedro-viz: {layer: models, preview: false}}}
_model_output: &model_output {<<: *artifact, metadata: {kedro-viz: {layer: model_output, preview: false}}}
_reporting: &reporting {<<: *artifact, metadata: {kedro-viz: {layer: reporting, preview: false}}}

# An environment may redefine these two as any dataset that loads a DataFrame.
table:
  <<: *source
  filepath: ${parameter:source.table}
  sample_rows: ${parameter:sample_rows}

test_table:
  <<: *source
  filepath: ${parameter:source.test_table}
  test: true

# The run's parameters, input hashes, seed and package versions, filled in by a hook.
provenance:
  type: MemoryDataset

cohort:
  <<: *primary
  filepath: ${_private}/cohort.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.data.dataset.Dataset}

encoder:
  <<: *feature
  filepath: ${_private}/encoder.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.preprocessing.encoder.Encoder}

encoded_rows:
  <<: *feature
  filepath: ${_private}/encoded_rows.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.preprocessing.encoder.EncodedFeatures}

train_rows:
  <<: *model_input
  filepath: ${_private}/train_rows.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.preprocessing.encoded_dataset.EncodedDataset}

validation_rows:
  <<: *model_input
  filepath: ${_private}/validation_rows.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.preprocessing.encoded_dataset.EncodedDataset}

test_rows:
  <<: *model_input
  filepath: ${_private}/test_rows.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.preprocessing.encoded_dataset.EncodedDataset}

fair_model:
  <<: *models
  filepath: ${_private}/fair_model.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.models.classifier.FairModel}

frontier:
  <<: *models
  filepath: ${_private}/frontier.parquet
  dataset: evenhand.datasets.table.TableDataset

# Held-out predictions for all rows of a small table. Runs before 0.3.0 have none.
cross_validation:
  <<: *models
  filepath: ${_private}/cross_validation.safetensors
  dataset: {<<: *bundle, holds: evenhand.datasets.cross_validation.OptionalCrossValidation}
  optional: true

representation:
  <<: *models
  filepath: ${_private}/representation.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.models.representation.Representation}

reconstruction:
  <<: *models
  filepath: ${_private}/reconstruction.safetensors
  dataset: {<<: *bundle, holds: evenhand.core.models.reconstruction.model.Reconstruction}

reconstructed_table:
  <<: *model_output
  filepath: ${_private}/reconstructed_table.parquet
  dataset: evenhand.datasets.table.TableDataset

metrics:
  <<: *model_output
  filepath: ${_private}/metrics.json
  dataset: {type: json.JSONDataset, save_args: {allow_nan: false}}
  publish: metrics.json

model:
  <<: *model_output
  filepath: ${_private}/model
  dataset: evenhand.datasets.model.ModelDataset
  publish: model

# A model directory for each alternative to the model of `data.score`; otherwise empty.
alternatives:
  <<: *model_output
  filepath: ${_private}/alternatives
  dataset: evenhand.datasets.alternatives.AlternativesDataset
  publish: alternatives
  optional: true

embeddings:
  <<: *model_output
  filepath: ${_private}/embeddings.parquet
  dataset: evenhand.datasets.table.TableDataset

figures:
  <<: *reporting
  filepath: ${_private}/figures
  dataset: evenhand.datasets.files.FilesDataset
  publish: figures

report:
  <<: *reporting
  filepath: ${_private}/report.html
  dataset: {type: text.TextDataset, fs_args: {open_args_save: {encoding: utf-8}}}
  publish: report.html
