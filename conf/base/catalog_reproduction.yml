# The outputs of `kedro run --pipelines reproduction`. None contains personal data.

reproduction_results:
  type: json.JSONDataset
  filepath: ${parameter:reproduction.output}/results.json
  save_args: {allow_nan: false, indent: null}
  metadata: {kedro-viz: {layer: model_output, preview: false}}

reproduction_figures:
  type: matplotlib.MatplotlibDataset
  filepath: ${parameter:reproduction.docs}/reproduction
  save_args: {format: png, dpi: 100}
  metadata: {kedro-viz: {layer: reporting, preview: false}}

reproduction_page:
  type: text.TextDataset
  filepath: ${parameter:reproduction.docs}/reproduction.md
  fs_args: {open_args_save: {encoding: utf-8}}
  metadata: {kedro-viz: {layer: reporting, preview: false}}
