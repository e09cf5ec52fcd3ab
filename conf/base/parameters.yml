# The main settings, at their defaults. docs/parameters.md lists every parameter.
# Nothing here belongs to a table: `source`, `data` and `targets` come from an environment.

seed: 0

# Set at most one of the first three. With none, a decision is favourable above 0.5.
decision:
  threshold: null  # favourable above this probability
  selection_rate: null  # favourable for this fraction of people
  costs: null  # [false positive, false negative]
  monotone: {}  # as {arrears: decreasing}
  candidate: null  # the index of a row of the frontier; null selects one

# Gurovich, Benaim and Wolf. These steer the classifier's step II and the representation's leakage.
disentanglement:
  recipe: default  # `published` has the paper's values (1, 1, 0.1, 4) for those left as below
  lambda_1: 0.03  # λ1, the weight of L_adv
  lambda_2: 0.03  # λ2, the weight of L_local
  lambda_3: 1.0  # λ3, the weight of L_y
  neighbours: 4  # K

# Wang and Wu
reconstruction:
  recipe: default  # or published (Eq. 8's continuous output), or baseline (Eq. 9)
  beta_1: 0.01  # β1, the weight of L_AE
  beta_2: 0.0001  # β2, the weight of L_Proto
  beta_3: 0.005  # β3, the weight of L_DS
  beta_4: 8.0  # β4, the weight of L_Equal
  beta_5: 1.0  # β5, the weight of L_Pred
  prototype_size: 32  # H

evaluation:
  epsilon: 0.5  # ε: explanations count as equal when ΔFI is at most this (their Eq. 2)

# For `evenhand predict --reasons`; stored with the model
reasons:
  groups: {}  # as {Delinquency: [late_30_days, late_60_days]}
  codes: {}  # by group or column, as {Delinquency: R01}
