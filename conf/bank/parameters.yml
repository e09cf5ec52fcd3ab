# Bank Marketing: Moro, Cortez and Rita, UCI Machine Learning Repository, CC BY 4.0.
# `duration` is known only after the call. It is kept for comparison with Gurovich et al.;
# a model for real use would drop it.
source: {study: bank}

data:
  label: "y"
  favourable: ["yes"]
  sensitive: [age]
  cut: {age: [25, 61]}
  merge:
    age:
      25 to 60: ["25 to <61"]
      under 25 or over 60: ["<25", ">=61"]

split: {test: 0.3}

reconstruction:
  rules:
    marital: fixed
    default: fixed
