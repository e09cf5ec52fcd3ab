# COMPAS: Angwin, Larson, Mattu and Kirchner, ProPublica. No licence is stated.
# African-American and Caucasian defendants who were screened within 30 days of their arrest.
source: {study: compas}

data:
  label: two_year_recid
  favourable: ["0"]
  sensitive: [race]
  keep: [sex]  # an input in the first paper

split: {test: 0.3}

reconstruction:
  rules:
    sex: fixed
    age: increase
    age_cat: {follows: age}
