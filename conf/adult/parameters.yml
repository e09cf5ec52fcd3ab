# Adult: Becker and Kohavi, UCI Machine Learning Repository, CC BY 4.0. The official split.
source: {study: adult}

data:
  label: income
  favourable: [">50K"]
  sensitive: [sex]
  keep: [race]  # an input in both papers

targets: {max_parity_gap: 0.05, max_explanation_gap: 0.1, confidence: 0.95}

# Wang and Wu print no weights. These follow their text.
reconstruction:
  rules:
    age: increase
    education-num: increase
    education: {follows: education-num}
    hours-per-week: {up: 4, down: 1}
    capital-gain: {up: 4, down: 1}
    race: fixed
    native-country: fixed
