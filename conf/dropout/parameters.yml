# Students' Dropout and Academic Success: Realinho et al., UCI Machine Learning Repository, CC BY 4.0.
source: {study: dropout}

data:
  label: Target  # Dropout, Enrolled or Graduate
  task: multiclass
  sensitive: [Gender]
  # These are codes, though they look like numbers.
  types:
    Marital status: category
    Application mode: category
    Course: category
    Previous qualification: category
    Mother's qualification: category
    Father's qualification: category
    Mother's occupation: category
    Father's occupation: category
  drop: [Nacionality]

split: {test: 0.3}

targets: {max_parity_gap: 0.05}
