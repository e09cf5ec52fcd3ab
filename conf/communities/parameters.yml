# Communities and Crime: Redmond, UCI Machine Learning Repository, CC BY 4.0.
source: {study: communities}
output: data/results/communities

data:
  label: ViolentCrimesPerPop
  favourable: ["<0.285"]
  sensitive: [racepctblack]
  # Values have two decimals, so these edges lie just above the label's 70th percentile (0.28)
  # and the sensitive column's median (0.06).
  cut: {ViolentCrimesPerPop: [0.285], racepctblack: [0.065]}

split: {test: 0.3}
