"""The fair classifier: estimate (step I), solve for the multipliers, distil (step II), select."""
