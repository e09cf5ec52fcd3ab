# The generator of Gurovich et al.: biased training labels, and test labels with no bias.
source:
  study: synthetic
  synthetic: {bias: 0.5}

data:
  label: "y"
  favourable: ["1"]
  sensitive: [r]
