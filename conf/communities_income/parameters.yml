# Communities and Crime: Redmond, UCI Machine Learning Repository, CC BY 4.0.
source: {study: communities}
output: data/results/communities_income

data:
  label: ViolentCrimesPerPop
  favourable: ["<0.285"]
  sensitive: [blackPerCap]
  # Values have two decimals, so these edges lie just above the label's 70th percentile (0.28)
  # and the sensitive column's median (0.25).
  cut: {ViolentCrimesPerPop: [0.285], blackPerCap: [0.255]}

split: {test: 0.3}
