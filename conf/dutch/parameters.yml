# The Dutch census of 2001: Statistics Netherlands, as extracted by Le Quy et al. No open licence.
source: {study: dutch}

data:
  label: occupation
  favourable: ["1"]
  sensitive: [sex]
  # Every column is a code, though it looks like a number.
  types:
    age: category
    household_position: category
    household_size: category
    prev_residence_place: category
    citizenship: category
    country_birth: category
    edu_level: category
    economic_status: category
    cur_eco_activity: category
    marital_status: category

split: {test: 0.3}

reconstruction:
  rules:
    age: increase
    edu_level: increase
    citizenship: fixed
    country_birth: fixed
