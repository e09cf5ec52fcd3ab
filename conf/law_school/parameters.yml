# The LSAC National Longitudinal Bar Passage Study: Wightman. No licence is stated.
# The complete rows, with the label and groups of Agarwal, Dudík and Wu's "Fair Regression".
source: {study: law_school}

data:
  label: ugpa  # the undergraduate grade point average, divided by 4
  task: regression
  sensitive: [race]
  keep: [gender]  # an input in that paper
  types: {cluster: category}

split: {test: 0.3}

targets: {max_parity_gap: 0.05}

reconstruction:
  rules:
    gender: fixed
    age: fixed
